/* What the Soft-RoCE driver needs of a kernel, for one thread in user space. Included before every file. */
#ifndef SHIM_H
#define SHIM_H
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#undef __KERNEL__
#include <linux/if.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/types.h>
#include <linux/udp.h>
#define __KERNEL__

/* Language */
typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s8 s8;
typedef __s16 s16;
typedef __s32 s32;
typedef __s64 s64;
typedef u64 dma_addr_t, phys_addr_t;
typedef s64 ktime_t;
typedef unsigned gfp_t;
typedef int netdev_tx_t, possible_net_t, pgprot_t, netdevice_tracker;
#define __user
#define __rcu
#define __force
#define __init
#define __exit
#define __must_check
#define __malloc
#define __cold
#define KBUILD_MODNAME "rdma_rxe"
#define NUMA_NO_NODE (-1)
#define u64_to_user_ptr(x) ((void *)(x))
#define __counted_by(member)
#define __printf(format, first)
#define __packed __attribute__((packed))
#define __aligned(n) __attribute__((aligned(n)))
#define fallthrough __attribute__((fallthrough))
#define likely(x) (x)
#define unlikely(x) (x)
#define CONFIG_64BIT 1
#define IS_ENABLED(option) SHIM_##option
#define SHIM_CONFIG_IPV6 1
#define SHIM_CONFIG_INFINIBAND_VIRT_DMA 1
#define CONFIG_INFINIBAND_USER_MEM 1
#define U8_MAX UINT8_MAX
#define U16_MAX UINT16_MAX
#define U32_MAX UINT32_MAX
#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define GENMASK(high, low) ((2UL << (high)) - (1UL << (low)))
#define DECLARE_BITMAP(name, bits) unsigned long name[((bits) + 63) / 64]
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#define struct_group_tagged(tag, name, ...) \
	union { \
		struct { \
			__VA_ARGS__ \
		}; \
		struct tag { \
			__VA_ARGS__ \
		} name; \
	}
#define ARRAY_SIZE(a) (sizeof(a) / sizeof(*(a)))
#define ALIGN(x, to) (((x) + (to) - 1) / (to) * (to))
#define ALIGN_DOWN(x, to) ((x) / (to) * (to))
#define IS_ALIGNED(x, to) ((x) % (to) == 0)
#define container_of(p, type, member) ((type *)((char *)(p) - offsetof(type, member)))
#define min(a, b) \
	({ \
		__auto_type a_ = (a); \
		__auto_type b_ = (b); \
		a_ < b_ ? a_ : b_; \
	})
#define max(a, b) \
	({ \
		__auto_type c_ = (a); \
		__auto_type d_ = (b); \
		c_ > d_ ? c_ : d_; \
	})
#define MAX(a, b) max(a, b)
#define min_t(type, a, b) min((type)(a), (type)(b))
#define max_t(type, a, b) max((type)(a), (type)(b))
#define swap(a, b) \
	({ \
		__auto_type t_ = (a); \
		(a) = (b); \
		(b) = t_; \
	})
#define ilog2(n) (63 - __builtin_clzll(n))
#define order_base_2(n) ((n) > 1 ? ilog2((n) - 1) + 1 : 0)
#define roundup_pow_of_two(n) (1UL << order_base_2(n))
#define hash_32(value, bits) ((u32)(value) * 0x61c88647u >> (32 - (bits)))
#define __same_type(a, b) __builtin_types_compatible_p(typeof(a), typeof(b))
#define type_min(type) 0
#define type_max(type) 0
#define BUILD_BUG_ON(x) ((void)0)
#define BUILD_BUG_ON_ZERO(x) 0
#define cpu_to_be16(x) ((u16)__builtin_bswap16(x))
#define cpu_to_be32(x) ((u32)__builtin_bswap32(x))
#define cpu_to_be64(x) ((u64)__builtin_bswap64(x))
#define be16_to_cpu cpu_to_be16
#define be32_to_cpu cpu_to_be32
#define be64_to_cpu cpu_to_be64
_Static_assert(__BYTE_ORDER == __LITTLE_ENDIAN && sizeof(long) == 8, "needs a 64-bit little-endian host");
#define ERR_PTR(error) ((void *)(long)(error))
#define PTR_ERR(p) ((long)(p))
#define IS_ERR(p) ((unsigned long)(p) > -4096UL)
#define strscpy(to, from, size) snprintf(to, size, "%s", from)
static inline int shim_zero(int first, ...)
{
	return 0;
}
#define NOTHING(...) shim_zero(0)

/* Modules, sysfs and messages */
#define THIS_MODULE NULL
#define MODULE_AUTHOR(text)
#define MODULE_DESCRIPTION(text)
#define MODULE_LICENSE(text)
#define MODULE_ALIAS(text)
#define late_initcall(start) \
	int shim_load_driver(void) \
	{ \
		return start(); \
	}
#define module_exit(stop)
int shim_load_driver(void);
struct attribute {
	int unused;
};
struct attribute_group {
	struct attribute **attrs;
};
struct device_attribute {
	struct attribute attr;
};
struct device {
	struct device *parent;
};
#define DEVICE_ATTR_RO(name) struct device_attribute dev_attr_##name
#define sysfs_emit NOTHING
#define pr_debug NOTHING
#define pr_info NOTHING
#define pr_warn NOTHING
#define pr_err NOTHING
#define pr_err_ratelimited NOTHING
#define dev_info NOTHING
#define DEFINE_RATELIMIT_STATE(name, ...) int name
#define __ratelimit NOTHING
extern int shim_warnings;
#define WARN_ON(x) \
	({ \
		bool w_ = (x); \
		if (w_ && !shim_warnings++) \
			fprintf(stderr, "driver warning at %s:%d\n", __FILE__, __LINE__); \
		w_; \
	})
#define WARN_ON_ONCE WARN_ON

/* Locks, barriers and counters */
typedef int spinlock_t, rwlock_t;
typedef struct {
	long n;
} atomic_t, atomic64_t, refcount_t;
struct mutex {
	int unused;
};
struct rw_semaphore {
	int unused;
};
struct rcu_head {
	int unused;
};
#define DEFINE_SPINLOCK(name) spinlock_t name
#define spin_lock_init NOTHING
#define spin_lock_bh NOTHING
#define spin_unlock_bh NOTHING
#define spin_lock_irqsave NOTHING
#define spin_unlock_irqrestore NOTHING
#define mutex_init NOTHING
#define mutex_destroy NOTHING
#define mutex_lock NOTHING
#define mutex_unlock NOTHING
#define rcu_read_lock NOTHING
#define rcu_read_unlock NOTHING
#define might_sleep NOTHING
#define barrier_data NOTHING
#define wmb NOTHING
#define READ_ONCE(x) (x)
#define WRITE_ONCE(x, value) ((x) = (value))
#define smp_load_acquire(p) (*(p))
#define smp_store_release(p, value) (*(p) = (value))
#define atomic_read(a) ((a)->n)
#define atomic_set(a, value) ((a)->n = (value))
#define atomic_add_return(value, a) ((a)->n += (value))
#define atomic_inc(a) (++(a)->n)
#define atomic_dec(a) (--(a)->n)
#define atomic_inc_return atomic_inc
#define atomic_dec_return atomic_dec
#define atomic64_inc atomic_inc
#define atomic64_read atomic_read
#define refcount_inc_not_zero(a) true
struct kref {
	long n;
};
#define kref_init(k) ((k)->n = 1)
#define kref_read atomic_read
#define kref_get_unless_zero(k) ((k)->n && ++(k)->n)
#define kref_put(k, release) (--(k)->n ? 0 : (release(k), 1))
struct completion {
	bool done;
};
#define init_completion(c) ((c)->done = false)
#define complete(c) ((c)->done = true)
#define completion_done(c) ((c)->done)
#define wait_for_completion_timeout(c, time) ((c)->done)

/* Containers */
struct list_head {
	struct list_head *next, *prev;
};
struct hlist_node {
	int unused;
};
struct rb_node {
	int unused;
};
struct rb_root {
	void *top;
};
#define RB_ROOT ((struct rb_root){ NULL })
#define RB_EMPTY_ROOT(root) (!(root)->top)
#define INIT_LIST_HEAD(head) ((head)->next = (head)->prev = (head))
static inline void list_add(struct list_head *item, struct list_head *after)
{
	*item = (struct list_head){ after->next, after };
	item->next->prev = item->prev->next = item;
}
#define list_for_each_entry(item, head, member) \
	for (struct list_head *l_ = (head)->next; \
	     l_ != (head) && (item = container_of(l_, typeof(*item), member)); l_ = l_->next)
struct xarray {
	void **slots;
	u32 size;
};
struct xa_limit {
	u32 min, max;
};
#define xa_init_flags NOTHING
#define xa_err(result) 0
#define xa_empty(xa) true
#define xa_load(xa, index) ((index) < (xa)->size ? (xa)->slots[index] : NULL)
#define xa_store(xa, index, entry, flags) ((xa)->slots[index] = (entry))
#define xa_erase(xa, index) xa_store(xa, index, NULL, 0)
#define xa_for_each(xa, index, entry) \
	for (index = 0; index < (xa)->size; index++) \
		if ((entry = (xa)->slots[index]))
int xa_alloc_cyclic(struct xarray *xa, u32 *index, void *entry, struct xa_limit limit, u32 *next,
		    gfp_t flags);

/* Memory. A page is its own address. */
enum { GFP_KERNEL, GFP_ATOMIC };
enum dma_data_direction { DMA_BIDIRECTIONAL };
#define PAGE_SHIFT 12
#define PAGE_SIZE 4096UL
#define PAGE_MASK (~4095UL)
#define cache_line_size() 64
#define num_possible_cpus() 1
#define kzalloc(size, flags) calloc(1, size)
#define kzalloc_node(size, flags, node) calloc(1, size)
#define kcalloc(count, size, flags) calloc(count, size)
#define vmalloc_user(size) calloc(1, size)
#define kfree free
#define vfree free
#define kfree_rcu_mightsleep free
#define copy_to_user(to, from, size) (memcpy(to, from, size), 0)
#define copy_from_user copy_to_user
struct page;
struct vm_area_struct;
#define virt_to_page(p) ((struct page *)((uintptr_t)(p) & PAGE_MASK))
#define kmap_local_page(page) ((void *)(page))
#define kunmap_local NOTHING
#define page_to_phys(page) 0
#define region_intersects NOTHING
#define REGION_INTERSECTS 1
#define arch_wb_cache_pmem NOTHING
struct scatterlist {
	char *start;
	unsigned length;
	u64 dma_address;
};
struct sg_table {
	struct scatterlist *sgl;
	unsigned nents, orig_nents;
};
struct sg_append_table {
	struct sg_table sgt;
};
struct sg_page_iter {
	struct scatterlist *list;
	long offset;
};
#define sg_dma_address(sg) ((sg)->dma_address)
#define __sg_page_iter_start(it, first, count, skip) (*(it) = (struct sg_page_iter){ first, -4096 })
#define __sg_page_iter_next(it) (((it)->offset += 4096) < (it)->list->length)
#define sg_page_iter_page(it) virt_to_page((it)->list->start + (it)->offset)

/* CRC and chance */
struct crypto_shash {
	int unused;
};
struct shash_desc {
	struct crypto_shash *tfm;
	u32 crc;
};
u32 crc32_le(u32 crc, const void *data, size_t size);
#define crypto_alloc_shash(...) calloc(1, sizeof(struct crypto_shash))
#define crypto_free_shash free
#define SHASH_DESC_ON_STACK(name, tfm) struct shash_desc name[1]
#define shash_desc_ctx(desc) (&(desc)->crc)
#define crypto_shash_update(desc, data, size) ((desc)->crc = crc32_le((desc)->crc, data, size), 0)
extern u64 shim_seed;
u64 random_from(u64 *seed);
u64 shim_random(void); /* from shim_seed */
void get_random_bytes(void *to, size_t size);

/* Time. Everything runs from one queue of events, in the order of their times. */
struct event {
	struct event *next, *prev;
	u64 when;
	void (*run)(struct event *);
};
#define NS_PER_SECOND 1000000000
#define event_is_pending(event) ((event)->next != NULL)
extern u64 shim_now, shim_hz, shim_wake_ns;
void event_at(struct event *event, u64 when, void (*run)(struct event *));
void event_cancel(struct event *event);
u64 event_next(void); /* its time, or UINT64_MAX */
void event_run_next(void);
void shim_busy(u64 ns); /* the running work item takes this long, while other events go on */
#define ktime_get() shim_now
#define jiffies nsecs_to_jiffies(shim_now)
#define nsecs_to_jiffies(ns) ((unsigned long)((ns) / (NS_PER_SECOND / shim_hz)))
#define usecs_to_jiffies(us) (((us) * shim_hz + 999999) / 1000000)
#define msecs_to_jiffies(ms) usecs_to_jiffies((ms) * 1000UL)
#define time_before(a, b) ((a) < (b))
#define mdelay(ms) event_run_next()
#define cond_resched event_run_next
struct timer_list {
	struct event event;
	void (*function)(struct timer_list *);
	u64 fired;
};
#define timer_setup(timer, callback, flags) ((timer)->function = (callback))
#define from_timer(owner, timer, member) container_of(timer, typeof(*owner), member)
#define timer_pending(timer) event_is_pending(&(timer)->event)
#define del_timer_sync(timer) event_cancel(&(timer)->event)
void mod_timer(struct timer_list *timer, unsigned long expires);
struct work_struct {
	struct event event;
	void (*function)(struct work_struct *);
};
struct delayed_work {
	int unused;
};
struct execute_work {
	struct work_struct work;
};
#define alloc_workqueue(...) malloc(1)
#define destroy_workqueue free
#define INIT_WORK(work, callback) ((work)->function = (callback))
#define work_pending timer_pending
#define execute_in_process_context(callback, later) callback(&(later)->work)
void queue_work(void *queue, struct work_struct *work);

/* Network. Every address is on the link. */
struct net {
	int unused;
};
extern struct net init_net;
struct sk_buff;
struct net_device {
	char name[IFNAMSIZ];
	u8 dev_addr[ETH_ALEN], peer_mac[ETH_ALEN];
	int ifindex, mtu;
	struct in6_addr address; /* IPv4 is mapped */
	struct ib_device *rdma;
	u16 ip_id;
	unsigned long ip_id_tick;
	void (*transmit)(struct sk_buff *frame); /* must free it */
};
struct dst_entry {
	struct net_device *dev;
	int error;
};
struct rtable {
	struct dst_entry dst;
};
struct flowi4 {
	int flowi4_oif, flowi4_proto;
	__be32 saddr, daddr;
};
struct flowi6 {
	int flowi6_oif, flowi6_proto;
	struct in6_addr saddr, daddr;
};
struct sock {
	void *sk_user_data;
};
struct socket {
	struct sock sk[1];
};
struct udp_port_cfg {
	int family, ipv6_v6only, local_udp_port;
};
struct udp_tunnel_sock_cfg {
	int encap_type;
	int (*encap_rcv)(struct sock *, struct sk_buff *);
};
struct notifier_block {
	int (*notifier_call)(struct notifier_block *, unsigned long, void *);
};
struct ipv6_stub {
	struct dst_entry *(*ipv6_dst_lookup_flow)(struct net *, struct sock *, struct flowi6 *, void *);
};
extern const struct ipv6_stub *ipv6_stub;
extern int (*shim_udp_receiver)(struct sock *, struct sk_buff *);
enum {
	NOTIFY_OK,
	NETDEV_UP,
	NETDEV_DOWN,
	NETDEV_GOING_DOWN,
	NETDEV_UNREGISTER,
	NETDEV_REBOOT,
	NETDEV_CHANGE,
	NETDEV_CHANGEMTU,
	NETDEV_CHANGEADDR,
	NETDEV_CHANGENAME,
	NETDEV_FEAT_CHANGE
};
enum { IPSKB_XFRM_TUNNEL_SIZE, IPSKB_XFRM_TRANSFORMED, IPSKB_REROUTED };
#define IP_DF 0x4000
#define CSUM_MANGLED_0 0xffff
#define LL_RESERVED_SPACE(dev) 16
struct sk_buff {
	struct sk_buff *next;
	char cb[48] __aligned(8);
	struct net_device *dev;
	struct sock *sk;
	struct dst_entry *dst;
	void (*destructor)(struct sk_buff *);
	struct {
		int gso_segs;
		void *destructor_arg;
	} shared;
	struct {
		int opt, flags;
	} ip;
	ktime_t tstamp;
	__be16 protocol;
	unsigned len;
	u8 *data, *network, *transport, room[];
};
struct sk_buff_head {
	struct sk_buff *first, *last;
};
struct sk_buff *alloc_skb(size_t size, gfp_t flags);
void kfree_skb(struct sk_buff *skb);
void skb_queue_tail(struct sk_buff_head *queue, struct sk_buff *skb);
struct sk_buff *skb_dequeue(struct sk_buff_head *queue);
#define skb_queue_head_init(queue) ((queue)->first = NULL)
#define skb_peek(queue) ((queue)->first)
#define skb_clone(skb, flags) NULL
#define skb_reserve(skb, n) ((skb)->data += (n))
#define skb_put(skb, n) ((skb)->len += (n), (skb)->data + (skb)->len - (n))
#define skb_push(skb, n) ((skb)->len += (n), (skb)->data -= (n))
#define skb_pull(skb, n) ((skb)->len -= (n), (skb)->data += (n))
#define __skb_push skb_push
#define skb_reset_network_header(skb) ((skb)->network = (skb)->data)
#define skb_reset_transport_header(skb) ((skb)->transport = (skb)->data)
#define ip_hdr(skb) ((struct iphdr *)(skb)->network)
#define ipv6_hdr(skb) ((struct ipv6hdr *)(skb)->network)
#define udp_hdr(skb) ((struct udphdr *)(skb)->transport)
#define skb_shinfo(skb) (&(skb)->shared)
#define IPCB(skb) (&(skb)->ip)
#define skb_dst(skb) ((skb)->dst)
#define skb_dst_set(skb, route) ((skb)->dst = (route))
#define skb_linearize NOTHING
#define skb_scrub_packet NOTHING
#define skb_clear_hash NOTHING
#define ip6_flow_hdr(header, class, label) (*(__be32 *)(header) = htonl(6 << 28 | (class) << 20) | (label))
#define ipv6_addr_set_v4mapped(v4, v6) (*(v6) = (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), v4 } })
#define ipv6_addr_v4mapped IN6_IS_ADDR_V4MAPPED
#define ipv4_is_multicast(address) IN_MULTICAST(ntohl(address))
#define ether_addr_equal(a, b) (!memcmp(a, b, ETH_ALEN))
#define addrconf_addr_eui48 NOTHING
struct rtable *ip_route_output_key(struct net *net, struct flowi4 *flow);
void __ip_select_ident(struct net_device *dev, struct iphdr *header, int segments);
int ip_local_out(struct net_device *dev, struct sock *sk, struct sk_buff *skb);
#define ip6_local_out ip_local_out
#define dev_net(dev) (dev)
#define sock_net(sk) NULL
#define sk_dst_get(sk) NULL
#define dst_clone(dst) (dst)
#define sock_create_kern(net, family, type, protocol, made) (*(made) = calloc(1, sizeof(struct socket)), 0)
#define udp_sock_create(net, config, made) sock_create_kern(net, 0, 0, 0, made)
#define setup_udp_tunnel_sock(net, sock, config) (shim_udp_receiver = (config)->encap_rcv)
#define sock_release free
#define udp_tunnel_sock_release free
#define netdev_notifier_info_to_dev(info) (info)
#define netif_running(dev) true
#define netif_carrier_ok(dev) true
#define dev_get_flags(dev) IFF_UP
#define is_vlan_dev(dev) false
#define vlan_dev_real_dev(dev) (dev)
#define vlan_dev_vlan_id NOTHING
#define dev_hold NOTHING
#define dev_put NOTHING
#define dst_check NOTHING
#define dst_hold NOTHING
#define dst_release NOTHING
#define rt6_get_cookie NOTHING
#define sk_dst_set NOTHING
#define sk_dst_reset NOTHING
#define sock_hold NOTHING
#define sock_put NOTHING
#define kernel_sock_shutdown NOTHING
#define register_netdevice_notifier NOTHING
#define unregister_netdevice_notifier NOTHING
void shim_attach(struct net_device *dev); /* gives it an rxe device */
void shim_receive(struct net_device *dev, const u8 *frame, unsigned size);

/* Named by the RDMA headers, and never used */
struct irq_poll {
	int unused;
};
struct dim {
	int unused;
};
struct rdmacg_device {
	int unused;
};
struct radix_tree_root {
	int unused;
};
struct ethtool_link_ksettings {
	int unused;
};
#endif
