/* The link between rxe-sim's hosts, with its three taps and up to two faults. */
#include "sim.h"

#define TAPS 3
#define FAULTS 2
#define WIRE_OVERHEAD 24 /* bytes of preamble, FCS and gap */
#define OTHER_PKEY 0x8001

/* Offsets from the start of the BTH. The ICRC does not cover the byte with FECN and BECN. */
enum { OPCODE = 0, FECN = 4, PSN = 9, SYNDROME = 12, READ_LENGTH = 25 };

/* Those up to MTU_HOLE sit on one half of the link, and only they can be the second fault. */
enum fault_kind {
	NONE,
	DROP,
	REORDER,
	DUPLICATE,
	CORRUPT,
	BLACKHOLE,
	MTU_HOLE,
	SNIFFER_DROP,
	PKEY,
	RKEY,
	RANGE,
	ACCESS
};
static const char *const fault_names[] = {
	"none",	    "drop",	    "reorder", "duplicate", "corrupt", "blackhole",
	"mtu-hole", "sniffer-drop", "pkey",    "rkey",	    "range",   "access",
};

static struct fault {
	enum fault_kind kind;
	const char *from; /* the hosts whose frames it hits */
	char half;
	int nth, above, candidates;
	double chance;
	u64 begins, hold;
} faults[FAULTS];

/* The frames that a diagnosis rests on. Each tap counts how many it saw and how many it missed. */
enum evidence { DAMAGED, LATE, REPEAT, SEQUENCE_NAK, RNR_NAK, FATAL_NAK, EVIDENCE_KINDS };
static const char *const evidence_names[] = { "damaged",      "late",	 "repeat",
					      "sequence-nak", "rnr-nak", "fatal-nak" };

static struct tap {
	FILE *file;
	s64 clock_offset;
	int written, seen[EVIDENCE_KINDS], missed[EVIDENCE_KINDS];
	int newest_passed[2][MOST_QPS], newest_seen[2][MOST_QPS]; /* the serial numbers of each QP's frames */
} taps[TAPS];

struct frame {
	struct event arrival; /* at the next tap */
	struct sk_buff *skb; /* until it has left its host */
	struct queue_pair *sender;
	int serial, taps_passed, size, bth_offset;
	u8 opcode; /* as it was sent, and so is the PSN */
	u32 psn;
	unsigned evidence; /* a bit for each kind */
	unsigned missed_by; /* a bit for each tap */
	u8 bytes[];
};

int frames_sent;
static u64 wire_free[2], delay_ns, cpu_ns, sniffer_seed;
static double bits_per_second;

static u32 be24(const u8 *bytes)
{
	return bytes[0] << 16 | bytes[1] << 8 | bytes[2];
}

static bool is_request(const struct frame *frame)
{
	return rxe_opcode[frame->opcode].mask & RXE_REQ_MASK;
}

/* `fault` is 1 or 2, or 0 for an event that is not a fault. */
static void log_frame(const char *kind, const struct frame *frame, int fault)
{
	char missed_by[TAPS + 1] = "";

	for (int tap = 0; tap < TAPS; tap++)
		if (frame->missed_by & BIT(tap))
			missed_by[strlen(missed_by)] = "amb"[tap];
	log_event(kind, frame->sender,
		  "\"fault\": %d, \"psn\": %u, \"opcode\": %u, \"is_request\": %s, \"size\": %d, "
		  "\"missed_by\": \"%s\"",
		  fault, frame->psn, frame->opcode, is_request(frame) ? "true" : "false", frame->size,
		  missed_by);
}

/* Faults */

/* Returns the name of a fault's option: the second fault's names end in 2. */
static const char *key_of(const struct fault *fault, const char *name)
{
	static char key[16];

	snprintf(key, sizeof(key), "%s%s", name, fault == faults ? "" : "2");
	return key;
}

static void read_fault(struct fault *fault)
{
	const char *name = option(key_of(fault, "fault"), "none");
	enum fault_kind last = fault == faults ? ACCESS : MTU_HOLE;

	while (strcmp(fault_names[fault->kind], name))
		if (++fault->kind > last)
			die(name, "not a fault; README.md lists them");
	fault->from = option(key_of(fault, "from"), "a");
	fault->half = *option(key_of(fault, "half"), "a");
	fault->nth = number(key_of(fault, "nth"), 0);
	fault->chance = number(key_of(fault, "chance"), 0);
	fault->above = number(key_of(fault, "above"), 1000);
	fault->begins = shim_now + (u64)number(key_of(fault, "at"), 0);
	fault->hold = number(key_of(fault, "hold"), fault->kind == REORDER ? 10000 : 1000);
}

static bool hits(struct fault *fault, const struct frame *frame)
{
	if (!strchr(fault->from, "ab"[frame->sender->side]))
		return false;
	fault->candidates++;
	if (fault->kind == MTU_HOLE)
		return frame->size > fault->above;
	if (fault->kind == BLACKHOLE)
		return fault->candidates >= fault->nth && shim_now >= fault->begins;
	return fault->candidates == fault->nth || (fault->chance && uniform() < fault->chance);
}

/* Flips a bit that the ICRC covers, or one of the ICRC itself. */
static void corrupt(struct frame *frame)
{
	u8 *bth = frame->bytes + frame->bth_offset;
	struct udphdr *udp = (struct udphdr *)bth - 1;
	int size = ntohs(udp->len) - sizeof(*udp), offset;

	do
		offset = shim_random() % size;
	while (offset == FECN);
	bth[offset] ^= 1 << shim_random() % 8;
	frame->evidence |= BIT(DAMAGED);
}

/* The driver has only one partition, so the link moves a's packets into another. */
static void change_pkey(struct sk_buff *skb, u8 *bth)
{
	struct rxe_pkt_info packet = {
		.rxe = to_rdev(skb->dev->rdma),
		.hdr = bth,
		.opcode = bth[OPCODE],
		.paylen = ntohs(udp_hdr(skb)->len) - sizeof(struct udphdr),
	};

	bth_set_pkey(&packet, OTHER_PKEY);
	rxe_icrc_generate(skb, &packet);
}

/* Taps */

static void open_tap(char name)
{
	struct tap *tap = &taps[(name == 'm') + 2 * (name == 'b')];
	struct {
		u32 magic;
		u16 major, minor;
		u32 reserved[2], snapshot, link_type;
	} pcap_header = { 0xa1b23c4d, 2, 4, .snapshot = number("snap", 65535), .link_type = 1 };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s-%c.pcap", option("out", "rxe"), name);
	tap->file = fopen(path, "w");
	if (!tap->file)
		die(path, strerror(errno));
	fwrite(&pcap_header, sizeof(pcap_header), 1, tap->file);
}

static void count_evidence(struct tap *tap, const struct frame *frame, bool is_missed)
{
	int *newest_passed = &tap->newest_passed[frame->sender->side][frame->sender->index];
	int *newest_seen = &tap->newest_seen[frame->sender->side][frame->sender->index];

	for (enum evidence kind = 0; kind < EVIDENCE_KINDS; kind++)
		if (frame->evidence & BIT(kind))
			(is_missed ? tap->missed : tap->seen)[kind]++;
	/* A late frame looks late only if the tap also has one that overtook it. */
	if (frame->serial < *newest_passed)
		(is_missed || frame->serial >= *newest_seen ? tap->missed : tap->seen)[LATE]++;
	*newest_passed = max(*newest_passed, frame->serial);
	if (!is_missed)
		*newest_seen = max(*newest_seen, frame->serial);
}

static void record(int index, struct frame *frame)
{
	struct tap *tap = &taps[index];

	/* The sniffers have random numbers of their own, so that their drops do not change the traffic. */
	if (random_from(&sniffer_seed) * 0x1p-64 < number("miss", 0))
		frame->missed_by |= BIT(index);
	bool is_missed = frame->missed_by & BIT(index);

	count_evidence(tap, frame, is_missed);
	if (is_missed || !tap->file)
		return;

	u64 time = shim_now + tap->clock_offset;
	u32 kept = min(frame->size, (int)number("snap", 65535));
	u32 record_header[] = { time / NS_PER_SECOND, time % NS_PER_SECOND, kept, frame->size };

	fwrite(record_header, sizeof(record_header), 1, tap->file);
	fwrite(frame->bytes, 1, kept, tap->file);
	tap->written++;
}

int link_frames_written(int tap)
{
	return taps[tap].written;
}

void link_print_evidence(void)
{
	for (int tap = 0; tap < TAPS; tap++) {
		printf("%s\"%c\": {", tap ? ",\n " : "{", "amb"[tap]);
		for (enum evidence kind = 0; kind < EVIDENCE_KINDS; kind++)
			printf("%s\"%s\": {\"seen\": %d, \"missed\": %d}", kind ? ", " : "",
			       evidence_names[kind], taps[tap].seen[kind], taps[tap].missed[kind]);
		printf("}");
	}
	printf("}");
}

/* A frame's way */

static void reach_tap(struct event *arrival);

static void deliver(struct frame *frame)
{
	struct queue_pair *receiver = &queue_pairs[!frame->sender->side][frame->sender->index];

	if (!is_request(frame))
		receiver->last_heard = shim_now;
	if (faults[0].kind != PKEY || receiver->side == B) /* from its other partition, a would refuse b's */
		shim_receive(&hosts[receiver->side].dev, frame->bytes, frame->size);
	free(frame);
}

static void cross(char half, struct frame *frame)
{
	u64 arrival = shim_now + delay_ns / 2;

	for (struct fault *fault = faults; fault < faults + FAULTS; fault++) {
		if (fault->kind == NONE || fault->kind > MTU_HOLE || fault->half != half ||
		    !hits(fault, frame))
			continue;
		log_frame(fault_names[fault->kind], frame, fault - faults + 1);
		if (fault->kind == CORRUPT) {
			corrupt(frame);
		} else if (fault->kind == REORDER) {
			arrival += fault->hold;
		} else if (fault->kind == DUPLICATE) {
			size_t size = sizeof(*frame) + frame->size;
			struct frame *copy = memcpy(malloc(size), frame, size);

			event_at(&copy->arrival, arrival + fault->hold, reach_tap);
		} else {
			free(frame);
			return;
		}
	}
	event_at(&frame->arrival, arrival, reach_tap);
}

static void reach_tap(struct event *arrival)
{
	struct frame *frame = container_of(arrival, struct frame, arrival);
	enum side from = frame->sender->side;
	int passed = frame->taps_passed++;

	kfree_skb(frame->skb);
	frame->skb = NULL;
	if (passed == 0 && faults[0].kind == SNIFFER_DROP && hits(&faults[0], frame)) {
		frame->missed_by = BIT(TAPS) - 1;
		log_frame("sniffer-drop", frame, 1);
	}
	record(from == A ? passed : TAPS - 1 - passed, frame);
	if (frame->taps_passed == TAPS)
		deliver(frame);
	else
		cross((from == A ? "ab" : "ba")[passed], frame);
}

static const char *cause_of_retry(const struct queue_pair *sender)
{
	struct rxe_qp *qp = to_rqp(sender->qp);

	if (qp->rnr_nak_timer.fired > sender->last_sent)
		return "retry-rnr";
	if (qp->retrans_timer.fired > max(sender->last_sent, sender->last_heard))
		return "retry-timeout";
	return "retry-response";
}

/* Logs each time that a requester goes back, with what the driver's timers say of the cause. */
static void watch_request(struct frame *frame)
{
	struct queue_pair *sender = frame->sender;
	bool is_first = !sender->last_sent;
	bool is_read = frame->opcode == IB_OPCODE_RC_RDMA_READ_REQUEST;
	u32 to_read = is_read ? be24(frame->bytes + frame->bth_offset + READ_LENGTH) : 0;

	if (!is_first && psn_compare(frame->psn, sender->last_psn) <= 0)
		log_frame(cause_of_retry(sender), frame, 0);
	sender->last_psn = frame->psn + (to_read ? (to_read - 1) / to_rqp(sender->qp)->mtu : 0);
	sender->last_sent = shim_now;
	if (!is_first && psn_compare(frame->psn, sender->highest_psn) <= 0)
		frame->evidence |= BIT(REPEAT);
	else
		sender->highest_psn = sender->last_psn;
}

static void watch_acknowledge(struct frame *frame)
{
	u8 syndrome = frame->bytes[frame->bth_offset + SYNDROME];

	if ((syndrome & AETH_TYPE_MASK) == AETH_RNR_NAK)
		frame->evidence |= BIT(RNR_NAK);
	else if (syndrome == AETH_NAK_PSN_SEQ_ERROR)
		frame->evidence |= BIT(SEQUENCE_NAK);
	else if ((syndrome & AETH_TYPE_MASK) == AETH_NAK)
		frame->evidence |= BIT(FATAL_NAK);
}

void link_transmit(struct sk_buff *skb)
{
	enum side side = skb->dev == &hosts[A].dev ? A : B;
	struct rxe_qp *qp = skb->sk->sk_user_data;
	u8 *bth = skb->transport + sizeof(struct udphdr);
	struct frame *frame = malloc(sizeof(*frame) + skb->len);

	if (faults[0].kind == PKEY && side == A)
		change_pkey(skb, bth);
	*frame = (struct frame){
		.skb = skb,
		.sender = queue_pair_of(side, qp->ibqp.qp_num),
		.serial = frames_sent++,
		.size = skb->len,
		.bth_offset = bth - skb->data,
		.opcode = bth[OPCODE],
		.psn = be24(bth + PSN),
	};
	memcpy(frame->bytes, skb->data, skb->len);
	if (is_request(frame))
		watch_request(frame);
	else if (rxe_opcode[frame->opcode].mask & RXE_AETH_MASK)
		watch_acknowledge(frame);

	wire_free[side] =
		max(wire_free[side], shim_now) + (u64)((skb->len + WIRE_OVERHEAD) * 8e9 / bits_per_second);
	event_at(&frame->arrival, wire_free[side], reach_tap);
	shim_busy(cpu_ns + shim_random() % (cpu_ns / 4 + 1));
}

void link_open(void)
{
	cpu_ns = number("cpu", 1500);
	delay_ns = number("delay", 5000);
	bits_per_second = number("gbps", 10) * 1e9;
	sniffer_seed = ~shim_seed;
	for (int i = 0; i < FAULTS; i++)
		read_fault(&faults[i]);
	for (const char *name = option("taps", "amb"); *name; name++)
		open_tap(*name);
	taps[1].clock_offset = number("clock_m", 0);
	taps[2].clock_offset = number("clock_b", 0);
}
