/* Objective down, epochs, votes and majorities.
 *
 * Each sentinel has one vote per master and epoch, on disk before anyone hears of it, so an epoch
 * has at most one leader. A voter backs no other candidate while its choice may still be acting,
 * and a leader acts only on recent votes, so leaders of different epochs do not overlap either,
 * unless a command is delayed for longer than that margin. */
#ifndef ELECTION_H
#define ELECTION_H

#include "group.h"

/* How long an answer from a peer can justify a role change. */
#define ANSWER_LIFE_US MS(1000)

struct headcount {
    int64_t total;  /* sentinels that count, we among them */
    int64_t usable; /* those that could vote now */
    int64_t needed; /* a majority of the total, and at least the quorum */
};

struct headcount election_headcount(const struct group *g);

/* The reply to is-master-down-by-addr. It is held until `ticket` is saved; if that fails, it names
 * "*" and epoch 0 instead. */
struct ballot {
    bool down;
    const char *leader; /* "*" for none */
    int64_t epoch;
    uint64_t ticket;
};

/* Gives our opinion of the master at that address and, unless `candidate` is "*", our vote. */
struct ballot election_answer(struct sentinel *s, struct str host, int64_t port, int64_t epoch,
                              struct str candidate);
/* Raises the current epoch. False, with no change, if the epoch is absurdly far ahead. */
bool election_see_epoch(struct sentinel *s, int64_t epoch);

/* Keeps `odown_us` current. */
void election_step(struct group *g);
/* The member that may be failing this group over, or NULL. Watches it until that is settled. */
const struct member *election_rival(struct group *g);
/* Whether our turn to stand has come. Candidates take turns so that the first one wins. */
bool election_turn(struct group *g);
/* Opens an epoch for `g->attempt` and votes for ourselves. */
void election_stand(struct group *g);

enum mandate { MANDATE_PENDING, MANDATE_HELD, MANDATE_LOST };

/* Whether enough votes for our attempt were given or repeated at or after `since_us`, and lately.
 * Asks for what is missing. */
enum mandate election_mandate(struct group *g, int64_t since_us);

enum consent { CONSENT_NONE, CONSENT_MAJORITY, CONSENT_ALL };

/* How many have said, at or after `since_us` and lately, that they know no later master, have
 * accepted our master's process, do not doubt it and are not failing over. Stock accepts any
 * process. Asks for what is missing. */
enum consent election_consent(struct group *g, int64_t since_us);

#endif
