/* The applications on rxe-sim's hosts, and the faults that are their own mistakes. */
#include <math.h>
#include "sim.h"

/* Sizes from min_size to size are spread evenly on a logarithmic scale. */
static u32 random_size(void)
{
	double most = number("size", 4096), least = number("min_size", most);

	return round((least + 1) * pow((most + 1) / (least + 1), uniform())) - 1;
}

/* Spoils the key or the address of a's nth request for remote memory, if the first fault asks for that. */
static void spoil_access(struct queue_pair *own, u32 *rkey, u64 *address)
{
	static int accesses;

	if (++accesses != number("nth", 0))
		return;
	if (first_fault_is("rkey"))
		*rkey ^= 0x55;
	else if (first_fault_is("access"))
		*rkey = hosts[B].private->rkey;
	else if (first_fault_is("range"))
		*address = MEMORY_ADDRESS + MEMORY_SIZE;
	else
		return;
	log_event(option("fault", NULL), own, "\"qp\": %u", own->qp->qp_num);
}

void post_sends(struct event *post)
{
	struct queue_pair *own = container_of(post, struct queue_pair, post);

	while (own->unposted && own->open < number("depth", 8)) {
		u32 size = random_size();
		u32 rkey = hosts[!own->side].memory->rkey;
		u64 address = MEMORY_ADDRESS + ALIGN_DOWN(shim_random() % (MEMORY_SIZE / 2), 64);
		enum ib_wr_opcode op = op_option("write");

		if (own->side == A && op != IB_WR_SEND && op != IB_WR_SEND_WITH_IMM && size)
			spoil_access(own, &rkey, &address);
		host_post_send(&hosts[own->side], own->qp, op, size, rkey, address);
		own->unposted--;
		own->open++;
	}
}

void post_receives(struct event *repost)
{
	struct queue_pair *own = container_of(repost, struct queue_pair, repost);

	for (; own->owed_receives; own->owed_receives--)
		host_post_receive(&hosts[own->side], own->qp, number("receive_size", MEMORY_SIZE));
}

void on_completion(struct host *host, struct ib_wc *wc)
{
	struct queue_pair *own = queue_pair_of(host - hosts, wc->qp->qp_num);

	if (wc->status != IB_WC_SUCCESS) {
		own->unposted = 0;
		if (wc->status != IB_WC_WR_FLUSH_ERR)
			log_event(IS_RECEIVE(wc) ? "receive-failed" : "send-failed", own,
				  "\"status\": %d, \"open\": %d", wc->status, own->open);
	} else if (IS_RECEIVE(wc)) {
		if (++own->owed_receives == 1 && number("repost", 0) >= 0)
			event_at(&own->repost, shim_now + (u64)number("repost", 0), post_receives);
	} else {
		own->open--;
		if (!event_is_pending(&own->post))
			event_at(&own->post, shim_now + (u64)(2 * uniform() * number("think", 0)),
				 post_sends);
	}
}
