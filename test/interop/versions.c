/* Each supported version of Redis and Valkey: as a server, as a peer, and as a config's writer. */
#include "test/suites.h"
#include "test/support_mixed.h"

static const char *const flavours[] = {"redis6", "system", "redis8", "valkey9"};
enum { FLAVOURS = COUNT_OF(flavours) };

#define LEAST_RIGHTS                                                                               \
    "allchannels +multi +slaveof +ping +exec +subscribe +config|rewrite +role +publish +info "     \
    "+client|setname +client|kill +script|kill"
#define PAUSE_RIGHTS " +client|pause +client|unpause +wait"

static const char *program(int run)
{
    const char *path = flavour_program(flavours[run % FLAVOURS]);
    ck_assert_msg(path != NULL, "%s has not been fetched", flavours[run % FLAVOURS]);
    return path;
}

/* Also checks that clients of the promoted server were dropped, and that it saved its role. */
static void fail_over_and_recover(struct cluster *c, enum fault fault)
{
    struct node *old = cluster_await_settled(c, 0);
    struct conn *clients[3] = {0};
    for (int i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = node_connect(c->server[i]);
        ck_assert_str_eq(conn_ask(clients[i], "PING")->text, "PONG");
    }
    const struct node *promoted = mixed_fail_over(c, c->sentinel[0], fault);
    for (int i = 0; i < COUNT_OF(clients); i++)
        if (c->server[i] == promoted)
            AWAIT(conn_ask(clients[i], "PING")->type == REPLY_NONE);
    AWAIT(!text_has(file_text(promoted->config), "\nreplicaof "));
    node_thaw(old);
    if (!node_is_running(old))
        node_start(old);
    ck_assert_ptr_eq(cluster_await_settled(c, 0), promoted);
    cluster_await_discovery(c);
}

TEST_EACH(each_version_is_failed_over, FLAVOURS)
{
    struct cluster *c = CLUSTER(.server_program = program(_i));
    for (enum fault fault = 0; fault < FAULTS; fault++)
        fail_over_and_recover(c, fault);
}

static struct cluster *cluster_with_rights(int run, const char *rights)
{
    return CLUSTER(.server_program = program(run), .server_password = "admin",
                   .server_config = textf("user watcher on >least %s", rights),
                   .master_config = "auth-user watcher\nauth-pass least");
}

TEST_EACH(a_server_user_with_the_least_rights_is_enough, FLAVOURS)
{
    struct cluster *c = cluster_with_rights(_i, LEAST_RIGHTS);
    fail_over_and_recover(c, FAULT_CRASH);
    fail_over_and_recover(c, FAULT_FREEZE);
}

TEST_EACH(a_planned_failover_needs_only_the_pause_rights_more, FLAVOURS)
{
    fail_over_and_recover(cluster_with_rights(_i, LEAST_RIGHTS PAUSE_RIGHTS), FAULT_PLANNED);
}

TEST_EACH(each_version_is_a_peer_as_leader_and_as_voter, FLAVOURS * 2)
{
    /* With only two, each leader needs the vote of the other kind. */
    struct cluster *c =
        CLUSTER(.server_program = program(_i), .stock_program = program(_i), .sentinels = 2,
                .stock = 1, .down_after_ms = 2000, .sentinel_password = "between sentinels");
    const int first = _i / FLAVOURS;
    mixed_fail_over(c, c->sentinel[first], FAULT_CRASH);
    mixed_fail_over(c, c->sentinel[1 - first], FAULT_CRASH);
}

TEST_EACH(files_pass_between_each_version_and_us, FLAVOURS)
{
    struct cluster *c =
        CLUSTER(.server_program = program(_i), .stock_program = program(_i), .stock = ALL_STOCK,
                .down_after_ms = 2000, .replicas = 3, .sentinel_password = "between sentinels",
                .server_password = "toward-servers", .failover_timeout_ms = 20000,
                .sentinel_config = "user reader on >word resetchannels &+sdown +ping",
                .master_config = "parallel-syncs 2\nrename-command SHUTDOWN HALT");
    mixed_fail_over(c, c->sentinel[0], FAULT_CRASH);
    mixed_roll(c, NODE_OURS);
    struct node reader = *c->sentinel[0];
    reader.user = "reader";
    reader.password = "word";
    ck_assert_str_eq(ask(&reader, "PING")->text, "PONG");
    ck_assert(text_has(ask(&reader, "SENTINEL MYID")->text, "NOPERM"));
    mixed_fail_over(c, c->sentinel[1], FAULT_CRASH);
    mixed_roll(c, NODE_STOCK);
}
