/* The other sentinels: hellos, who is a member, and what each says about a group.
 *
 * A hello is only a hint. A newcomer becomes a member once it has given its announced id over our
 * own link, and the master moves only on such a member's word, or when a known server proves it. */
#ifndef PEER_H
#define PEER_H

#include "group.h"

#define HELLO_CHANNEL "__sentinel__:hello"

struct hello {
    struct str host, name, master_host;
    uint16_t port, master_port;
    char id[ID_SIZE];
    int64_t current_epoch, config_epoch;
};

enum hello_source {
    HELLO_FROM_ANYONE,
    HELLO_WITH_PASSWORD, /* from a client that had to give one */
    HELLO_THROUGH_SERVER,
};

bool hello_parse(struct hello *out, struct str text);
/* Appends our hello, as it should read on that link. */
void hello_write(struct buf *out, const struct group *g, const struct link *l);
/* Takes a hello that came through `via`, or straight from a client if that is NULL. */
void peer_hello(struct sentinel *s, struct str text, enum hello_source source,
                const struct node *via);

/* How long after the last one we hold that a sentinel's hellos have stopped. */
static inline int64_t peer_hello_life_us(const struct sentinel *s)
{
    return 3 * MS(s->tuning.hello_ms);
}

void peer_init(struct peer *p);
void peer_reconnect(struct sentinel *s); /* all, after our credentials changed */
void peer_step_link(struct peer *p);
void peer_step(struct group *g);

/* Asks for a member's view and opinion, and for its vote while we stand or lead, unless that was
 * done at or after `since_us`; and again `period_us` after each answer. */
void peer_ask(struct member *m, int64_t since_us, int64_t period_us);
/* Has every member asked since `since_us`. True once none is worth waiting for. */
bool peer_ask_all(struct group *g, int64_t since_us);
/* Whether an answer counts: asked for at or after `since_us`, the last stall and the last change
 * of master, on the link that is open now. */
bool peer_fresh(const struct member *m, int64_t asked_us, int64_t since_us);
/* Whether a member keeps to an older epoch's master although it has had time to follow us. After a
 * RESET it may need to hear us through that server before it takes our word for a new address. But
 * it may also have been given another master of the same name. */
bool peer_holds_out(const struct member *m);
/* Drops a member for good, unless it is heard again. False if there is none with that id. */
bool peer_forget(struct group *g, struct str id);

#endif
