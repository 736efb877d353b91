/* What the parts of rxe-sim share: sim.c sets up, link.c carries frames, and applications.c posts work.
 *
 *     host a -- tap a --(half a)-- tap m --(half b)-- tap b -- host b
 */
#include "host.h"

#define START_NS 1700000000000000000ULL
#define MOST_QPS 16

enum side { A, B };

/* One end of a connection. The two ends have the same index. */
struct queue_pair {
	struct ib_qp *qp;
	enum side side;
	int index;
	int unposted, open, owed_receives; /* counts of work requests */
	u32 first_psn;
	u32 last_psn, highest_psn; /* of the requests that it has sent */
	u64 last_sent, last_heard;
	struct event post, repost;
};

extern struct host hosts[2];
extern struct queue_pair queue_pairs[2][MOST_QPS];
extern int frames_sent;

/* sim.c */
struct queue_pair *queue_pair_of(enum side side, u32 qp_number);
bool first_fault_is(const char *name);
double uniform(void); /* from 0 to 1 */
/* Prints an event of the ground truth. The format gives its further JSON members. */
void log_event(const char *kind, struct queue_pair *where, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* link.c */
void link_open(void);
void link_transmit(struct sk_buff *skb);
int link_frames_written(int tap);
void link_print_evidence(void);

/* applications.c */
void post_sends(struct event *post);
void post_receives(struct event *repost);
void on_completion(struct host *host, struct ib_wc *wc);
