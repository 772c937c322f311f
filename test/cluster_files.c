/* The configuration and state files, with real processes. */
#include "harness.h"
#include "suites.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct cluster *lone(void)
{
    return CLUSTER_NEW(.sentinels = 1, .replicas = 1);
}

static const char *beside(const struct node *node, const char *name)
{
    return textf("%s/%s", node->folder, name);
}

static const char *monitor_line(const struct node *server)
{
    return textf("sentinel monitor " MASTER " %s %d 1\n", server->address, server->port);
}

static struct node *fail_over(struct cluster *c)
{
    node_kill(c->server[0]);
    return cluster_await_failover(c, 0, c->server[0]);
}

TEST(a_save_keeps_the_link_the_mode_and_one_current_monitor_line)
{
    struct cluster *c = lone();
    struct node *s = c->sentinel[0];
    const char *target = textf("%s/real.conf", c->folder);
    struct stat file;
    node_configure(s, "# the operator's note");
    ck_assert(rename(s->config, target) == 0 && symlink(target, s->config) == 0);
    ck_assert(chmod(target, 0640) == 0);
    const struct node *promoted = fail_over(cluster_start(c));
    AWAIT(text_has(file_text(target), monitor_line(promoted)));
    ck_assert_int_eq(node_stop(s), 0);
    ck_assert_int_eq(text_count(file_text(target), "monitor"), 1);
    ck_assert(text_has(file_text(target), "# the operator's note\n"));
    ck_assert(lstat(s->config, &file) == 0 && S_ISLNK(file.st_mode));
    ck_assert(stat(target, &file) == 0 && (file.st_mode & 0777) == 0640);
}

TEST(a_master_and_password_in_an_included_file_survive_a_failover_and_restarts)
{
    struct cluster *c = CLUSTER_NEW(.sentinels = 1, .replicas = 1, .server_password = "hunter2");
    struct node *s = c->sentinel[0];
    const char *lines = file_text(s->config);
    file_put(beside(s, "included"), "%s", lines);
    file_put(s->config, "include %s\n", beside(s, "included"));
    const struct node *promoted = fail_over(cluster_start(c));
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(node_stop(s), 0);
        node_start(s);
        ck_assert_int_eq(named_port(s, MASTER), promoted->port);
    }
    ck_assert(!text_has(file_text(s->config), "hunter2") && !text_has(node_log(s), "hunter2"));
    ck_assert_str_eq(file_text(beside(s, "included")), lines);
}

TEST(with_a_state_file_the_configuration_is_never_written)
{
    struct cluster *c = lone();
    struct node *s = c->sentinel[0];
    struct stat before, after;
    node_configure(s, "sentinel state-config-file state");
    ck_assert(stat(s->config, &before) == 0);
    const struct node *promoted = fail_over(cluster_start(c));
    const char *id = must(s, "SENTINEL MYID")->text;
    must(s, "SENTINEL SET " MASTER " down-after-milliseconds 4321");
    node_restart(s);
    ck_assert_int_eq(named_port(s, MASTER), promoted->port);
    ck_assert_str_eq(must(s, "SENTINEL MYID")->text, id);
    ck_assert_str_eq(master_field(s, MASTER, "down-after-milliseconds"), "4321");
    ck_assert(stat(s->config, &after) == 0 && after.st_ino == before.st_ino &&
              after.st_size == before.st_size);
    ck_assert(stat(beside(s, "state"), &after) == 0 && (after.st_mode & 077) == 0);
}

TEST(a_master_given_by_name_is_found_and_saved_by_name_with_its_address)
{
    struct cluster *c = lone();
    struct node *s = c->sentinel[0];
    const int port = c->server[0]->port;
    node_configure(s, "sentinel monitor named localhost %d 1\nsentinel resolve-hostnames yes",
                   port);
    cluster_start(c);
    AWAIT(text_is(master_field(s, "named", "runid"), node_info(c->server[0], "run_id")));
    ck_assert_int_eq(node_stop(s), 0);
    ck_assert(text_has(file_text(s->config), textf("monitor named localhost %d 1\n", port)));
    ck_assert(
        text_has(strstr(file_text(s->config), "#@ node named localhost"), " 127.0.0.1 no no"));
}

TEST(options_alone_work_and_keep_state_in_the_folder)
{
    struct cluster *c = lone();
    struct node *s = c->sentinel[0];
    const char *const *argv =
        ARGV(s->program, "--sentinel", "--port", textf("%d", s->port), "--bind", s->address,
             "--dir", s->folder, "--sentinel", "monitor", MASTER, c->server[0]->address,
             textf("%d", c->server[0]->port), "1", "--requirepass", "--a b");
    s->password = "--a b";
    cluster_start_servers(c);
    node_spawn(s, argv);
    node_await_up(s);
    cluster_await_discovery(c);
    const struct node *promoted = fail_over(c);
    ck_assert_int_eq(node_stop(s), 0);
    ck_assert(text_has(file_text(beside(s, textf("sentinel-%d.state", s->port))), "myid"));
    node_spawn(s, argv);
    node_await_up(s);
    ck_assert_int_eq(named_port(s, MASTER), promoted->port);
}

TEST_EACH(a_file_that_cannot_be_saved_is_a_start_up_error_that_names_the_way_out, 2)
{
    const struct node *s = lone()->sentinel[0];
    /* Root can write anywhere, but cannot make a file where a folder is. */
    if (_i == 0)
        ck_assert(mkdir(textf("%s.tmp", s->config), 0700) == 0);
    else
        node_configure(s, "sentinel state-config-file no/such/folder");
    const char *before = file_text(s->config);
    const struct outcome outcome = run(ARGV(s->program, s->config));
    ck_assert(outcome.status == 1 && text_has(outcome.err, "sentinel state-config-file PATH"));
    ck_assert_str_eq(file_text(s->config), before);
}

TEST(a_failed_save_is_an_error_to_the_caller_and_is_retried)
{
    struct node *s = lone()->sentinel[0];
    const char *obstacle = textf("%s.tmp", s->config);
    node_start(s);
    AWAIT(mkdir(obstacle, 0700) == 0);
    ck_assert(ask(s, "SENTINEL SET " MASTER " parallel-syncs 7")->type == REPLY_ERROR);
    node_await_log(s, "cannot save");
    ck_assert(rmdir(obstacle) == 0);
    AWAIT(text_has(file_text(s->config), "parallel-syncs " MASTER " 7\n"));
    node_await_log(s, "can be saved again");
}

TEST(line_breaks_and_quotes_stay_text_in_the_file_and_the_log)
{
    struct node *s = lone()->sentinel[0];
    node_start(s);
    must(s, "SENTINEL SET " MASTER " auth-user \"a\\\"\\nport 1\\n\"");
    node_await_log(s, "auth-user a\"\\x0aport 1\\x0a\n");
    const char *saved = file_text(s->config);
    node_restart(s);
    ck_assert(!text_has(saved, "\nport 1\n"));
    ck_assert(text_has(saved, "\"a\\x22\\x0aport 1\\x0a\"\n"));
    must(s, "SENTINEL FLUSHCONFIG");
    ck_assert(text_has(file_text(s->config), "\"a\\x22\\x0aport 1\\x0a\"\n"));
}

TEST_EACH(users_made_and_deleted_at_run_time_survive_a_restart, 3)
{
    struct node *s = lone()->sentinel[0];
    const char *line = "user old on >pw +@all";
    file_put(beside(s, "users"), "%s\n", line);
    node_configure(s, "%s\n%s", _i == 1 ? "aclfile users" : line,
                   _i == 2 ? "sentinel state-config-file state" : "");
    node_start(s);
    must(s, "AUTH old pw");
    must(s, "ACL DELUSER old");
    must(s, "ACL SETUSER new on >pw +@all");
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(node_stop(s), 0);
        node_start(s);
        must(s, "AUTH new pw");
        ck_assert(ask(s, "AUTH old pw")->type == REPLY_ERROR);
    }
}

TEST(checking_lists_every_error_and_touches_nothing)
{
    const struct node *s = lone()->sentinel[0];
    node_configure(s, "logfile log\npidfile pid\nsentinel state-config-file state");
    ck_assert_int_eq(run(ARGV(s->program, "-t", s->config)).status, 0);
    ck_assert_int_eq(text_count(run(ARGV("ls", "-A", s->folder)).out, "\n"), 1);
    file_put(s->config, "prot 1\n\ntls-port 1\n");
    const struct outcome outcome = run(ARGV(s->program, "-t", s->config, "--port", "x"));
    ck_assert_int_eq(outcome.status, 1);
    ck_assert(text_has(outcome.err, textf("%s:1: ", s->config)));
    ck_assert(text_has(outcome.err, textf("%s:3: TLS", s->config)));
    ck_assert(text_has(outcome.err, "command line:1: port"));
}

static void expect_same_state(const struct node *s, const char *id, const struct node *master)
{
    ck_assert_str_eq(must(s, "SENTINEL MYID")->text, id);
    ck_assert_int_eq(named_port(s, MASTER), master->port);
    ck_assert_str_eq(master_field(s, MASTER, "config-epoch"), "5");
    ck_assert_str_eq(master_field(s, MASTER, "num-slaves"), "1");
    ck_assert_str_eq(master_field(s, MASTER, "num-other-sentinels"), "1");
    ck_assert_str_eq(master_field(s, MASTER, "parallel-syncs"), "3");
}

TEST_EACH(stock_loads_what_we_save_and_we_load_what_it_saves, 4)
{
    const char *flavour = ARGV("system", "redis6", "redis8", "valkey9")[_i];
    const char *stock = flavour_program(flavour);
    if (stock == NULL)
        harness_skip("%s is not installed", flavour);
    struct cluster *c = CLUSTER_NEW(.sentinels = 2, .replicas = 1, .server_password = "a#b",
                                    .sentinel_password = "c'd");
    struct node *s = c->sentinel[0];
    for (int i = 0; i < 2; i++)
        node_configure(c->sentinel[i], "sentinel config-epoch " MASTER " 5");
    cluster_start(c);
    const char *id = must(s, "SENTINEL MYID")->text;
    must(s, "SENTINEL SET " MASTER " parallel-syncs 3 rename-command SHUTDOWN x fence yes "
            "rename-command ECHO ECHO");
    must(s, "SENTINEL CONFIG SET announce-hostnames yes");
    must(s, "ACL SETUSER viewer on >pw +ping");
    for (int round = 0; round < 2; round++) {
        ck_assert_int_eq(node_stop(s), 0);
        node_spawn(s, ARGV(stock, s->config, "--sentinel"));
        node_await_up(s);
        expect_same_state(s, id, c->server[0]);
        must(s, "SENTINEL FLUSHCONFIG");
        node_restart(s);
        expect_same_state(s, id, c->server[0]);
        must(s, "AUTH viewer pw");
    }
}
