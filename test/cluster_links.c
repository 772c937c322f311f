/* Reaching servers and peers: by name, under other command names, and through bad replies. */
#include "suites.h"
#include "support_drill.h"
#include "support_mounts.h"
#include "support_proxy.h"

#include <netinet/in.h>
#include <sys/socket.h>

#define FOUR(text) text text text text

static const char *const broken_replies[] = {
    "?what\r\n",
    "$-7\r\n",
    "$99999999999999999999\r\n",
    "$3\r\nlonger\r\n",
    (FOUR(FOUR(FOUR("*1\r\n"))) ":1\r\n"),
};

TEST_EACH(a_broken_reply_costs_only_that_connection, 2)
{
    struct cluster *c = CLUSTER_NEW(.down_after_ms = 3000);
    struct proxy *proxy = proxy_front(_i ? c->sentinel[2] : c->server[2]);
    cluster_start(c);
    struct conn *client = node_connect(c->sentinel[0]);
    for (int i = 0; i < COUNT_OF(broken_replies); i++) {
        proxy_answer(proxy, "PING", broken_replies[i]);
        AWAIT(proxy_catch_is_closed(proxy));
        cluster_await_discovery(c);
    }
    ck_assert_str_eq(conn_ask(client, "PING")->text, "PONG");
    ck_assert_int_eq(times_logged(c, "+sdown master"), 0);
    crash_and_settle(c, c->server[0]);
}

TEST(replies_of_the_wrong_shape_change_nothing)
{
    static const char *const replies[] = {":1\r\n",
                                          "$-1\r\n",
                                          "*0\r\n",
                                          "*2\r\n*0\r\n:5\r\n",
                                          "$11\r\nrole:master\r\n",
                                          "$39\r\nrole:slave\r\nmaster_port:99999999999999\n\r\n"};
    struct cluster *c = CLUSTER_NEW(.down_after_ms = PATIENT_MS);
    struct proxy *server = proxy_front(c->server[2]);
    struct proxy *peer = proxy_front(c->sentinel[2]);
    cluster_start(c);
    hasten_sentinels(c);
    for (int i = 0; i < COUNT_OF(replies); i++) {
        proxy_answer(server, "INFO", replies[i]);
        proxy_answer(peer, "SENTINEL", replies[i]);
        proxy_await_catch(server);
        proxy_await_catch(peer);
    }
    assert_master_stays(c, c->server[0]);
    ck_assert_int_eq(role_changes(c->server[2]), 0);
    crash_and_settle(c, c->server[0]);
}

TEST(renamed_commands_are_sent_under_their_new_names)
{
    const struct cluster *c =
        CLUSTER(.server_config = "rename-command SLAVEOF follow\nrename-command REPLICAOF \"\"\n"
                                 "rename-command CONFIG settings",
                .master_config = "rename-command SLAVEOF follow\nrename-command config settings");
    const struct node *master = crash_and_settle(c, c->server[0]);
    ck_assert(!text_has(file_text(master->config), "\nreplicaof "));
}

TEST(servers_without_config_are_failed_over_with_one_warning)
{
    const struct cluster *c =
        CLUSTER(.replicas = 1, .sentinels = 1, .server_config = "rename-command CONFIG \"\"");
    crash_and_settle(c, c->server[0]);
    await_logged(c, "not saved");
    assert_master_stays(c, c->server[1]);
    ck_assert_int_eq(times_logged(c, "not saved"), 1);
}

/* ---- Host names ---- */

static void monitor_by_name(const struct cluster *c, const char *name)
{
    for (int i = 0; i < c->sentinels; i++)
        file_put(c->sentinel[i]->config, "%s",
                 run(ARGV("sed", textf("s/monitor " MASTER " [^ ]*/monitor " MASTER " %s/", name),
                          c->sentinel[i]->config))
                     .out);
}

static const char *named_host(const struct node *sentinel)
{
    return reply_at(must(sentinel, "SENTINEL GET-MASTER-ADDR-BY-NAME " MASTER), 0)->text;
}

/* Gives the test a hosts file of its own, backed by a name server that never answers. */
static const char *take_over_names(void)
{
    mounts_begin();
    const struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(53)};
    const int silent = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ck_assert(silent != -1 && bind(silent, (const struct sockaddr *)&any, sizeof any) == 0);
    mounts_cover("/etc/nsswitch.conf", "hosts: files dns\n");
    mounts_cover("/etc/resolv.conf", "nameserver 10.77.1.1\noptions timeout:3 attempts:1\n");
    return mounts_cover("/etc/hosts", "");
}

TEST_EACH(a_group_known_by_names_fails_over_and_announces_as_told, 2)
{
    struct cluster *c =
        CLUSTER_NEW(.hosts = 3, .sentinel_config = textf("sentinel resolve-hostnames yes\n"
                                                         "sentinel announce-hostnames %s",
                                                         _i ? "yes" : "no"));
    const char *hosts = take_over_names();
    for (int i = 0; i < 3; i++) {
        file_append(hosts, "%s host%d.test\n", c->server[i]->address, c->server[i]->host);
        node_configure(c->server[i], "replica-announce-ip host%d.test", c->server[i]->host);
        node_configure(c->sentinel[i], "sentinel announce-ip host%d.test", c->sentinel[i]->host);
    }
    monitor_by_name(c, "host1.test");
    cluster_start(c);
    ck_assert_str_eq(named_host(c->sentinel[0]), _i ? "host1.test" : c->server[0]->address);
    const struct node *master = crash_and_settle(c, c->server[0]);
    node_start(c->server[0]);
    await_settled_on(c, master);
    for (int i = 0; i < c->sentinels; i++) {
        ck_assert_str_eq(named_host(c->sentinel[i]),
                         _i ? textf("host%d.test", master->host) : master->address);
        ck_assert_int_eq(must(c->sentinel[i], "SENTINEL REPLICAS " MASTER)->count, 2);
    }
}

#define BY_NAME "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes"

TEST(a_dead_resolver_leaves_the_last_good_address_in_use_even_after_a_restart)
{
    struct cluster *c =
        CLUSTER_NEW(.hosts = 1, .down_after_ms = PATIENT_MS, .sentinel_config = BY_NAME);
    const char *hosts = take_over_names();
    file_put(hosts, "%s db.test\n", c->server[0]->address);
    monitor_by_name(c, "db.test");
    cluster_start(c);
    file_put(hosts, "\n");
    for (int i = 0; i < c->sentinels; i++) {
        node_stop(c->sentinel[i]);
        node_start(c->sentinel[i]);
    }
    cluster_await_discovery(c);
    crash_and_settle(c, c->server[0]);
}

TEST(a_name_is_answered_as_typed_until_it_resolves_and_followed_when_it_moves)
{
    struct cluster *c =
        CLUSTER_NEW(.hosts = 2, .replicas = NONE, .sentinels = 1, .sentinel_config = BY_NAME);
    const char *hosts = take_over_names();
    struct node *moved = cluster_add_server(c, NULL);
    moved->port = c->server[0]->port;
    node_configure(moved, "port %d", moved->port);
    monitor_by_name(c, "db.test");
    cluster_start_servers(c);
    cluster_start_sentinels(c);
    ck_assert_str_eq(named_host(c->sentinel[0]), "db.test");
    for (int i = 0; i < c->servers; i++) {
        const char *run_id = node_info(c->server[i], "run_id");
        file_put(hosts, "%s db.test\n", c->server[i]->address);
        AWAIT(text_is(master_field(c->sentinel[0], MASTER, "runid"), run_id));
        node_kill(c->server[i]);
    }
}
