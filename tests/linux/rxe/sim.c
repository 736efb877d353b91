/* rxe-sim: two Soft-RoCE hosts on a virtual clock. It writes three captures, and prints the ground truth. */
#include <stdarg.h>
#include "sim.h"

#define OPTIONS \
	" out taps snap miss clock_m clock_b seed hz wake cpu delay gbps ipv6 qps both messages op size" \
	" min_size depth think mtu mtu_b psn psn_error receives receive_size repost duration packets" \
	" fault from half nth chance at above hold fault2 from2 half2 nth2 chance2 at2 above2 hold2 "

struct host hosts[2];
struct queue_pair queue_pairs[2][MOST_QPS];

struct queue_pair *queue_pair_of(enum side side, u32 qp_number)
{
	return &queue_pairs[side][qp_number - queue_pairs[side][0].qp->qp_num];
}

bool first_fault_is(const char *name)
{
	return !strcmp(option("fault", "none"), name);
}

double uniform(void)
{
	return (shim_random() >> 11) * 0x1p-53;
}

void log_event(const char *kind, struct queue_pair *where, const char *format, ...)
{
	static int count;
	va_list members;

	printf("%s\n {\"kind\": \"%s\", \"time_ns\": %llu, ", count++ ? "," : "", kind, shim_now - START_NS);
	printf("\"host\": \"%c\", \"connection\": %d, ", "ab"[where->side], where->index);
	printf("\"frames\": {\"a\": %d, \"m\": %d, \"b\": %d}, ", link_frames_written(0),
	       link_frames_written(1), link_frames_written(2));
	va_start(members, format);
	vprintf(format, members);
	va_end(members);
	printf("}");
}

static void open_host(enum side side, int qps)
{
	char address[INET6_ADDRSTRLEN];

	snprintf(address, sizeof(address), number("ipv6", 0) ? "2001:db8::%d" : "192.0.2.%d", side + 1);
	hosts[side].completed = on_completion;
	hosts[side].dev = (struct net_device){
		.name = "eth0",
		.dev_addr = { 2, 0, 0, 0, 0, 1 + side },
		.peer_mac = { 2, 0, 0, 0, 0, 2 - side },
		.mtu = 9000,
		.address = parse_address(address),
		.transmit = link_transmit,
	};
	host_open(&hosts[side], ALL_ACCESS);

	/* Some QPs stay unused, so that the hosts' QP numbers may differ. */
	for (int unused = shim_random() % 8; unused > 0; unused--)
		host_create_qp(&hosts[side]);
	for (int i = 0; i < qps; i++) {
		struct queue_pair *own = &queue_pairs[side][i];

		own->qp = host_create_qp(&hosts[side]);
		own->side = side;
		own->index = i;
		own->owed_receives = number("receives", 500);
		own->unposted = side == A || number("both", 0) ? number("messages", 50) : 0;
		own->first_psn = number("psn", shim_random() & BTH_PSN_MASK);
	}
}

static void connect_and_start(struct queue_pair *own)
{
	struct queue_pair *other = &queue_pairs[!own->side][own->index];
	struct peer peer = { hosts[other->side].dev.address, other->qp->qp_num, other->first_psn };
	int mtu = number("mtu", 1024);

	if (own->side == B)
		mtu = number("mtu_b", mtu);
	if (own->side == B && own->index == 0)
		peer.psn -= (int)number("psn_error", 0);
	host_connect(&hosts[own->side], own->qp, peer, own->first_psn, mtu);
	post_receives(&own->repost);
	event_at(&own->post, shim_now + shim_random() % 20000, post_sends);
}

static void print_totals(void)
{
	printf("\"packets\": %d, \"cut_short\": %s, \"driver_warnings\": %d,\n", frames_sent,
	       event_next() == UINT64_MAX ? "false" : "true", shim_warnings);
	printf("\"evidence\": ");
	link_print_evidence();
	for (enum side side = A; side <= B; side++) {
		printf(",\n\"%c\": ", "ab"[side]);
		host_print(&hosts[side]);
	}
}

int main(int count, char **words)
{
	options_read(words + 1, OPTIONS);
	int qps = number("qps", 1);

	if (qps < 1 || qps > MOST_QPS || number("size", 0) > MEMORY_SIZE / 2)
		die("out of range", "qps is 1 to 16, and size at most 1 MiB");
	shim_seed = number("seed", 1);
	shim_hz = number("hz", 250);
	shim_wake_ns = number("wake", 2000);
	shim_now = START_NS + shim_random() % NS_PER_SECOND;
	u64 end = shim_now + (u64)number("duration", 20e9);

	link_open();
	open_host(A, qps);
	open_host(B, qps);
	for (enum side side = A; side <= B; side++)
		for (int i = 0; i < qps; i++)
			connect_and_start(&queue_pairs[side][i]);

	printf("{\"events\": [");
	while (event_next() <= end && frames_sent < number("packets", 20000))
		event_run_next();
	printf("],\n");
	print_totals();
	printf("}\n");
	return 0;
}
