/* The kernel services behind shim.h: events, timers, work items, IP, and as much of the RDMA core as the
 * driver calls. */
#include <ucontext.h>
#include <rdma/rdma_netlink.h>
#include "rxe.h"

u64 shim_now, shim_seed, shim_hz = 250, shim_wake_ns;
int shim_warnings;

u64 shim_random(void)
{
	return random_from(&shim_seed);
}

u64 random_from(u64 *seed) /* SplitMix64 */
{
	u64 z = *seed += 0x9e3779b97f4a7c15;
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

void get_random_bytes(void *to, size_t size)
{
	while (size--)
		((u8 *)to)[size] = shim_random();
}

u32 crc32_le(u32 crc, const void *data, size_t size)
{
	static u32 table[256];
	if (!table[255])
		for (u32 i = 0; i < 256; i++) {
			table[i] = i;
			for (int bit = 0; bit < 8; bit++)
				table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xedb88320;
		}
	for (const u8 *p = data; size--; p++)
		crc = crc >> 8 ^ table[(crc ^ *p) & 255];
	return crc;
}

int xa_alloc_cyclic(struct xarray *xa, u32 *index, void *entry, struct xa_limit limit, u32 *next, gfp_t flags)
{
	*index = max(*next, limit.min);
	*next = *index + 1;
	xa->slots = realloc(xa->slots, *next * sizeof(void *));
	while (xa->size < *next)
		xa->slots[xa->size++] = entry;
	return 0;
}

/* Events */

static struct event events = { &events, &events };

void event_cancel(struct event *event)
{
	if (event->next) {
		event->next->prev = event->prev;
		event->prev->next = event->next;
		event->next = NULL;
	}
}

void event_at(struct event *event, u64 when, void (*run)(struct event *))
{
	event_cancel(event);
	struct event *before = events.prev;
	while (before != &events && before->when > when)
		before = before->prev;
	*event = (struct event){ before->next, before, when, run };
	event->next->prev = before->next = event;
}

u64 event_next(void)
{
	return events.next == &events ? UINT64_MAX : events.next->when;
}

void event_run_next(void)
{
	struct event *event = events.next;
	event_cancel(event);
	shim_now = max(shim_now, event->when);
	event->run(event);
}

static void expire(struct event *event)
{
	struct timer_list *timer = container_of(event, struct timer_list, event);
	timer->fired = shim_now;
	timer->function(timer);
}

/* Linux's timer wheel is 8 times coarser at each level, and rounds up. Above 1000 Hz, timers are exact
 * instead. */
void mod_timer(struct timer_list *timer, unsigned long expires)
{
	unsigned long step = 1;
	while (shim_hz <= 1000 && expires - jiffies >= 63 * step)
		step *= 8;
	event_at(&timer->event, (expires / step + 1) * step * (NS_PER_SECOND / shim_hz), expire);
}

/* Each running work item has a stack of its own, as if it had a processor to itself. */
static struct worker {
	struct event resume;
	struct worker *next_idle;
	struct work_struct *work;
	ucontext_t context;
	char stack[1 << 17];
} *running, *idle;
static ucontext_t dispatcher;

static void work_forever(void)
{
	for (struct worker *self = running;;) {
		self->work->function(self->work);
		self->next_idle = idle;
		idle = self;
		swapcontext(&self->context, &dispatcher);
	}
}

static void resume(struct event *event)
{
	running = container_of(event, struct worker, resume);
	swapcontext(&dispatcher, &running->context);
	running = NULL;
}

static void start_work(struct event *event)
{
	if (!idle) {
		idle = calloc(1, sizeof(*idle));
		getcontext(&idle->context);
		idle->context.uc_stack = (stack_t){ .ss_sp = idle->stack, .ss_size = sizeof(idle->stack) };
		makecontext(&idle->context, work_forever, 0);
	}
	struct worker *worker = idle;
	idle = worker->next_idle;
	worker->work = container_of(event, struct work_struct, event);
	resume(&worker->resume);
}

void queue_work(void *queue, struct work_struct *work)
{
	if (!work_pending(work))
		event_at(&work->event, shim_now + shim_wake_ns + shim_random() % (shim_wake_ns + 1),
			 start_work);
}

void shim_busy(u64 ns)
{
	if (running && ns) {
		event_at(&running->resume, shim_now + ns, resume);
		swapcontext(&running->context, &dispatcher);
	}
}

/* Packets */

struct net init_net;
int (*shim_udp_receiver)(struct sock *, struct sk_buff *);
static struct rtable routes[8]; /* by ifindex */

struct sk_buff *alloc_skb(size_t size, gfp_t flags)
{
	struct sk_buff *skb = calloc(1, sizeof(*skb) + size + ETH_ZLEN);
	skb->data = skb->room;
	return skb;
}

void kfree_skb(struct sk_buff *skb)
{
	if (skb && skb->destructor)
		skb->destructor(skb);
	free(skb);
}

void skb_queue_tail(struct sk_buff_head *queue, struct sk_buff *skb)
{
	*(queue->first ? &queue->last->next : &queue->first) = skb;
	queue->last = skb;
}

struct sk_buff *skb_dequeue(struct sk_buff_head *queue)
{
	struct sk_buff *skb = queue->first;
	if (skb)
		queue->first = skb->next;
	return skb;
}

struct rtable *ip_route_output_key(struct net *net, struct flowi4 *flow)
{
	return &routes[flow->flowi4_oif];
}
static struct dst_entry *route6(struct net *net, struct sock *sk, struct flowi6 *flow, void *final)
{
	return &routes[flow->flowi6_oif].dst;
}
const struct ipv6_stub *ipv6_stub = &(struct ipv6_stub){ route6 };

/* One counter for a pair of hosts. As in Linux, it skips at random, by less than the ticks that it lay idle.
 */
void __ip_select_ident(struct net_device *dev, struct iphdr *header, int segments)
{
	unsigned long tick = shim_now / (NS_PER_SECOND / min(shim_hz, 1000)), ticks = tick - dev->ip_id_tick;
	dev->ip_id += ticks ? shim_random() % ticks : 0;
	dev->ip_id_tick = tick;
	header->id = htons(dev->ip_id++);
}

static u16 ip_sum(const struct iphdr *header)
{
	u32 sum = 0;
	for (int i = 0; i < header->ihl * 2; i++)
		sum += ((const u16 *)header)[i];
	return ~((sum - 1) % 0xffff + 1);
}

int ip_local_out(struct net_device *dev, struct sock *sk, struct sk_buff *skb)
{
	if (skb->protocol == htons(ETH_P_IP))
		ip_hdr(skb)->check = ip_sum(ip_hdr(skb));
	struct ethhdr *ethernet = (void *)skb_push(skb, ETH_HLEN);
	memcpy(ethernet->h_dest, dev->peer_mac, ETH_ALEN);
	memcpy(ethernet->h_source, dev->dev_addr, ETH_ALEN);
	ethernet->h_proto = skb->protocol;
	skb->len = max(skb->len, ETH_ZLEN);
	dev->transmit(skb);
	return 0;
}

/* Takes UDP to port 4791, without IP options or fragments. UDP checksums are not checked. */
void shim_receive(struct net_device *dev, const u8 *frame, unsigned size)
{
	struct sk_buff *skb = alloc_skb(size, 0);
	memcpy(skb->data, frame, size);
	skb->dev = dev;
	skb->protocol = ((struct ethhdr *)skb->data)->h_proto;
	skb->network = skb->data + ETH_HLEN;
	struct iphdr *v4 = ip_hdr(skb);
	struct ipv6hdr *v6 = ipv6_hdr(skb);
	unsigned header = 0, payload = 0;
	if (skb->protocol == htons(ETH_P_IP) && v4->version == 4 && v4->ihl == 5 && !ip_sum(v4) &&
	    v4->protocol == IPPROTO_UDP && !(ntohs(v4->frag_off) & 0x3fff)) {
		header = sizeof(*v4);
		payload = (u16)(ntohs(v4->tot_len) - header);
	} else if (skb->protocol == htons(ETH_P_IPV6) && v6->version == 6 && v6->nexthdr == IPPROTO_UDP) {
		header = sizeof(*v6);
		payload = ntohs(v6->payload_len);
	}
	skb->data = skb->transport = skb->network + header;
	if (header && ETH_HLEN + header + payload <= size && payload >= sizeof(struct udphdr) &&
	    udp_hdr(skb)->dest == htons(ROCE_V2_UDP_DPORT) &&
	    (skb->len = ntohs(udp_hdr(skb)->len)) <= payload && skb->len >= sizeof(struct udphdr))
		shim_udp_receiver(NULL, skb);
	else
		kfree_skb(skb);
}

/* The RDMA core. A device has one port, with one GID. */

static struct rdma_link_ops *driver;
static struct {
	struct ib_device *device;
	struct ib_gid_attr gid;
} ports[ARRAY_SIZE(routes)];

void shim_attach(struct net_device *dev)
{
	static int count;
	if (!count)
		shim_load_driver();
	routes[dev->ifindex = count++].dst.dev = dev;
	dev->ip_id = shim_random();
	if (driver->newlink(dev->name, dev))
		abort();
}

int ib_device_set_netdev(struct ib_device *device, struct net_device *dev, unsigned port)
{
	struct ib_gid_attr *gid = &ports[device->index = dev->ifindex].gid;
	*gid = (struct ib_gid_attr){
		.ndev = dev, .device = device, .gid_type = IB_GID_TYPE_ROCE_UDP_ENCAP, .port_num = port
	};
	memcpy(&gid->gid, &dev->address, sizeof(gid->gid));
	dev->rdma = device;
	return 0;
}

const struct ib_gid_attr *rdma_find_gid_by_port(struct ib_device *device, const union ib_gid *gid,
						enum ib_gid_type type, u32 port, struct net_device *dev)
{
	return memcmp(gid, &dev->address, sizeof(*gid)) ? ERR_PTR(-ENOENT) : &ports[device->index].gid;
}

struct ib_umem *ib_umem_get(struct ib_device *device, unsigned long address, size_t size, int access)
{
	struct ib_umem *umem = calloc(1, sizeof(*umem) + sizeof(struct scatterlist));
	struct scatterlist *pages = (void *)(umem + 1);
	*pages = (struct scatterlist){ (char *)address, size }; /* whole pages only */
	*umem = (struct ib_umem){
		.iova = address, .address = address, .length = size, .sgt_append.sgt = { pages, 1, 1 }
	};
	return umem;
}

void rdma_link_register(struct rdma_link_ops *ops)
{
	driver = ops;
}
struct ib_device *_ib_alloc_device(size_t size)
{
	return calloc(1, size);
}
void ib_set_device_ops(struct ib_device *device, const struct ib_device_ops *ops)
{
	device->ops = *ops;
}
int ib_register_device(struct ib_device *device, const char *name, struct device *dma)
{
	return device->ops.enable_driver(device);
}
struct ib_device *ib_device_get_by_netdev(struct net_device *dev, enum rdma_driver_id id)
{
	return dev->rdma;
}
struct net_device *ib_device_get_netdev(struct ib_device *device, u32 port)
{
	return ports[device->index].gid.ndev;
}
const struct ib_gid_attr *rdma_get_gid_attr(struct ib_device *device, u32 port, int index)
{
	return &ports[device->index].gid;
}
struct net_device *rdma_read_gid_attr_ndev_rcu(const struct ib_gid_attr *gid)
{
	return gid->ndev;
}
bool ib_modify_qp_is_ok(enum ib_qp_state from, enum ib_qp_state to, enum ib_qp_type type,
			enum ib_qp_attr_mask mask)
{
	return true;
}
void rdma_put_gid_attr(const struct ib_gid_attr *gid)
{
}
void ib_device_put(struct ib_device *device)
{
}
void ib_dispatch_event(const struct ib_event *event)
{
}
void ib_umem_release(struct ib_umem *umem)
{
	free(umem);
}
struct rxe_mcg *rxe_lookup_mcg(struct rxe_dev *rxe, union ib_gid *gid)
{
	return NULL;
}

static void absent(void)
{
	fputs("the driver called something that the shim lacks\n", stderr);
	abort();
}

/* Defines a symbol for the linker under another C name, so that it need not match the header's prototype. */
#define ABSENT(name) void absent_##name(void) __asm__(#name) __attribute__((alias("absent")))
ABSENT(ib_dealloc_device);
ABSENT(ib_get_eth_speed);
ABSENT(ib_query_port);
ABSENT(ib_sg_to_pages);
ABSENT(rdma_alloc_hw_stats_struct);
ABSENT(rxe_attach_mcast);
ABSENT(rxe_detach_mcast);
ABSENT(rxe_cleanup_mcg);
ABSENT(ib_umem_check_rereg);
ABSENT(rxe_create_mmap_info);
ABSENT(rxe_mmap);
ABSENT(rxe_mmap_release);
