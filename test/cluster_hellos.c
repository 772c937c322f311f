/* Hellos are hints: one that is stray, stale or garbled moves nothing and earns no vote. */
#include "suites.h"
#include "support_drill.h"
#include "support_proxy.h"

static void say_hello(const struct node *to, int port, const char *id, int master_port,
                      const char *epoch)
{
    must(to, "PUBLISH __sentinel__:hello 127.0.0.1,%d,%s,%s," MASTER ",127.0.0.1,%d,%s", port, id,
         epoch, master_port, epoch);
}

/* Odd runs publish through the master, and even ones straight to the first sentinel. */
static const struct node *route(const struct cluster *c, int run)
{
    return run % 2 ? c->server[0] : c->sentinel[0];
}

TEST_EACH(an_unknown_sender_moves_nothing_and_gets_no_password_and_no_vote, 2)
{
    const struct cluster *c =
        CLUSTER(.down_after_ms = PATIENT_MS, .server_password = "server-secret",
                .sentinel_config = "sentinel sentinel-pass peer-secret");
    const int sender_port = port_reserve();
    const int other_port = port_reserve();
    struct proxy *sender = proxy_start(sender_port, 0);
    struct proxy *named = proxy_start(other_port, 0);
    say_hello(route(c, _i), sender_port, ANY_ID, other_port, "1000");
    AWAIT(*proxy_heard(sender));
    assert_master_stays(c, c->server[0]);
    ck_assert_str_ne(ask_vote(c->sentinel[0], c->server[0], 1001, ANY_ID), ANY_ID);
    ck_assert_int_eq(peer_count(c->sentinel[0]), 2);
    ck_assert(!text_has(proxy_heard(named), "-secret"));
    ck_assert(!text_has(proxy_heard(sender), "server-secret"));
    /* One that can publish on the group's servers is vouched for by them. */
    ck_assert(_i || !text_has(proxy_heard(sender), "peer-secret"));
    crash_and_settle(c, c->server[0]);
}

TEST_EACH(a_newcomer_that_answers_with_another_id_is_no_member, 2)
{
    struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const struct cluster *elsewhere = CLUSTER(.masters = NONE, .sentinels = 1);
    const int port = port_reserve();
    struct proxy *newcomer = proxy_start(port, elsewhere->sentinel[0]->port);
    say_hello(route(c, _i), port, ANY_ID, c->server[1]->port, "5");
    AWAIT(text_has(proxy_heard(newcomer), "SENTINEL"));
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(peer_count(c->sentinel[0]), 2);
    ck_assert_str_ne(ask_vote(c->sentinel[0], c->server[0], 6, ANY_ID), ANY_ID);
    ck_assert(!text_has(file_text(c->sentinel[0]->config), ANY_ID));
}

TEST_EACH(a_hello_in_a_peers_name_counts_only_if_that_peer_confirms_it, 2)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const struct node *peer = c->sentinel[1];
    const int elsewhere = port_reserve();
    proxy_start(elsewhere, 0);
    say_hello(route(c, _i), peer->port, sentinel_id(peer), c->server[1]->port, "5");
    say_hello(route(c, _i), elsewhere, sentinel_id(peer), c->server[0]->port, "0");
    say_hello(route(c, _i), peer->port, OTHER_ID, c->server[0]->port, "0");
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(config_epoch(c->sentinel[0]), 0);
    ck_assert_int_eq(peer_count(c->sentinel[0]), 2);
    ck_assert_str_eq(member_field(c->sentinel[0], MASTER, peer, "runid"), sentinel_id(peer));
}

static bool is_moved_by_hello(const struct cluster *c, const char *id, const struct node *named)
{
    say_hello(named, c->sentinel[1]->port, id, named->port, "5");
    sleep_ms(50);
    return named_port(c->sentinel[0], MASTER) == named->port;
}

TEST(a_peer_out_of_reach_is_believed_once_the_server_proves_its_promotion)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = 2);
    const char *id = sentinel_id(c->sentinel[1]);
    node_kill(c->sentinel[1]);
    node_kill(c->server[0]);
    HOLDS_FOR(QUIET_MS, !is_moved_by_hello(c, id, c->server[1]));
    must(c->server[1], "REPLICAOF NO ONE");
    AWAIT(is_moved_by_hello(c, id, c->server[1]));
    ck_assert_int_eq(config_epoch(c->sentinel[0]), 5);
}

TEST(absurd_epochs_are_refused_and_elections_go_on)
{
    static const char *const epochs[] = {"9223372036854775807", "18446744073709551615",
                                         "4000000000000000000", "-1"};
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const struct node *peer = c->sentinel[1];
    const char *id = sentinel_id(peer);
    for (int i = 0; i < COUNT_OF(epochs); i++) {
        say_hello(route(c, 0), peer->port, id, c->server[0]->port, epochs[i]);
        say_hello(route(c, 1), peer->port, id, c->server[0]->port, epochs[i]);
        const struct reply *ballot = ask(c->sentinel[0], "SENTINEL is-master-down-by-addr %s %s %s",
                                         address_words(c->server[0]), epochs[i], id);
        ck_assert_str_ne(reply_at(ballot, 1)->text, id);
    }
    crash_and_settle(c, c->server[0]);
    ck_assert_int_lt(config_epoch(c->sentinel[0]), 100);
}

TEST(garbled_hellos_are_ignored)
{
    const struct cluster *c = CLUSTER(.down_after_ms = PATIENT_MS);
    const int port = port_reserve();
    struct proxy *sender = proxy_start(port, 0);
    const char *master = textf(MASTER ",127.0.0.1,%d", c->server[0]->port);
    const char *const hellos[] = {
        "",
        ",,,,,,,",
        textf("127.0.0.1,%d," ANY_ID ",0,%s", port, master),
        textf("127.0.0.1,%d," ANY_ID ",0,%s,0,0", port, master),
        textf("127.0.0.1,%d," ANY_ID ",0,%s,0", port + 65536, master),
        textf("127.0.0.1,%d,short,0,%s,0", port, master),
        textf("127.0.0.1,%d," ANY_ID ",x,%s,0", port, master),
        textf("127.0.0.1,%d," ANY_ID ",0,other%s,0", port, master),
    };
    for (int i = 0; i < 2 * COUNT_OF(hellos); i++)
        ask(route(c, i), "PUBLISH __sentinel__:hello \"%s\"", hellos[i / 2]);
    HOLDS_FOR(QUIET_MS, !*proxy_heard(sender));
    ck_assert_int_eq(peer_count(c->sentinel[0]), 2);
    crash_and_settle(c, c->server[0]);
}

/* Says hello for a sentinel that cannot be reached. */
static bool has_majority_beside(const struct cluster *c, const struct node *via, int port)
{
    say_hello(via, port, ANY_ID, c->server[0]->port, "0");
    sleep_ms(50);
    return ask(c->sentinel[0], "SENTINEL CKQUORUM " MASTER)->type == REPLY_STATUS;
}

TEST(an_unreachable_sentinel_counts_only_while_the_servers_relay_its_hellos)
{
    const struct cluster *c = CLUSTER(.replicas = 1, .sentinels = 1);
    const struct node *replica = c->server[1];
    const int port = port_reserve();
    HOLDS_FOR(QUIET_MS, has_majority_beside(c, c->sentinel[0], port));
    AWAIT(!has_majority_beside(c, replica, port));
    node_kill(c->server[0]);
    HOLDS_FOR(QUIET_MS, !has_majority_beside(c, replica, port) && !server_is_master(replica));
    await_logged(c, "no majority: 1 of 2");
    await_settled_on(c, replica);
}
