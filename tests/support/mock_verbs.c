/* A stand-in for an adapter, to be preloaded into perftest and ibv_rc_pingpong so that their TCP bootstraps run.
 * It sends no RDMA packet: every request completes at once. It prints what the program has understood.
 * MOCK_GID is its IPv6 or mapped IPv4 address. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#undef ibv_query_port
#undef ibv_reg_mr

#define NEW(type) ((struct type *)calloc(1, 4096))
#define RING 65536

struct queue { struct ibv_cq cq; struct ibv_wc done[RING]; unsigned head, tail; };
static struct ibv_device device = {.name = "mock0", .transport_type = IBV_TRANSPORT_IB};

static void complete(struct ibv_cq *cq, uint64_t id)
{
	struct queue *queue = (struct queue *)cq;
	queue->done[queue->tail++ % RING] = (struct ibv_wc){.wr_id = id};
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	struct queue *queue = (struct queue *)cq;
	if (queue->head == queue->tail)
		return 0;
	*wc = queue->done[queue->head++ % RING];
	return 1;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	static int count;
	if (!count++ && wr->opcode <= IBV_WR_RDMA_READ && wr->opcode != IBV_WR_SEND)
		printf("MOCK key=%u address=%lu\n", wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	if (wr->send_flags & IBV_SEND_SIGNALED)
		complete(qp->send_cq, wr->wr_id);
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	complete(qp->recv_cq, wr->wr_id);
	return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	char gid[INET6_ADDRSTRLEN];
	if (attr->qp_state == IBV_QPS_RTR)
		printf("MOCK qp=%u peer_qp=%u peer_psn=%u mtu=%d gid=%s\n", qp->qp_num, attr->dest_qp_num, attr->rq_psn,
		       128 << attr->path_mtu, inet_ntop(AF_INET6, &attr->ah_attr.grh.dgid, gid, sizeof gid));
	if (attr->qp_state == IBV_QPS_RTS)
		printf("MOCK psn=%u\n", attr->sq_psn);
	return fflush(stdout);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device *list[] = {&device, NULL};
	if (count)
		*count = 1;
	return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *chosen)
{
	struct ibv_context *context = NEW(ibv_context);
	context->device = chosen;
	context->ops = (struct ibv_context_ops){.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv};
	return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){.max_qp_rd_atom = 16, .max_qp_wr = RING, .atomic_cap = IBV_ATOMIC_HCA};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compat)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)compat;
	attr->state = IBV_PORT_ACTIVE, attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	attr->max_mtu = attr->active_mtu = IBV_MTU_4096, attr->gid_tbl_len = 1, attr->lid = 0;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	return inet_pton(AF_INET6, getenv("MOCK_GID"), gid) != 1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = NEW(ibv_pd);
	pd->context = context;
	return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	struct ibv_mr *mr = NEW(ibv_mr);
	mr->addr = address, mr->length = length, mr->rkey = 0xabcd;
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	return ibv_reg_mr(pd, address, length, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own, struct ibv_comp_channel *channel, int vector)
{
	struct queue *queue = calloc(1, sizeof *queue);
	queue->cq.context = context;
	return &queue->cq;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	static int number = 17;
	struct ibv_qp *qp = NEW(ibv_qp);
	qp->context = pd->context, qp->send_cq = attr->send_cq, qp->recv_cq = attr->recv_cq, qp->qp_num = number++;
	return qp;
}

const char *ibv_get_device_name(struct ibv_device *chosen) { return chosen->name; }
int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init) { return 0; }
void ibv_free_device_list(struct ibv_device **list) {}
int ibv_close_device(struct ibv_context *context) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return 0; }
int ibv_dereg_mr(struct ibv_mr *mr) { return 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return 0; }
