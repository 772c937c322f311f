/* The order of reads and writes within one turn of the loop. */
#include "harness_base.h"
#include "net.h"
#include "suites.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct conn *accepted[2];
static size_t accepted_count;
static bool lost;

/* When one connection drains, the other is given its reply. */
static void on_event(struct conn *conn, enum conn_event event)
{
    if (event == CONN_OPENED) {
        accepted[accepted_count++] = conn;
    } else if (event == CONN_DRAINED) {
        buf_put(&accepted[1]->out, "reply");
        net_send(accepted[1]);
    }
    lost |= event == CONN_LOST;
}

static int dial(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    memcpy(address.sun_path, path, strlen(path) + 1);
    ck_assert_int_eq(connect(fd, (const struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

TEST(output_queued_in_the_turn_that_finds_a_client_shut_still_reaches_it)
{
    const char *path = textf("%s/socket", harness_folder());
    struct net *net = net_create(&(struct net_options){.backlog = 2, .wake_fd = -1});
    char reply[8] = "";
    ck_assert(net_listen_unix(net, path, 0, on_event, NULL));
    const int first = dial(path), second = dial(path);
    while (accepted_count < COUNT(accepted))
        net_wait(net, 0);
    shutdown(second, SHUT_WR);
    accepted[0]->wants_drained = true;
    net_send(accepted[0]);
    while (!lost)
        net_wait(net, 0);
    ck_assert_int_eq(read(second, reply, sizeof reply - 1), 5);
    ck_assert_str_eq(reply, "reply");
    close(first);
    close(second);
    net_destroy(net);
}
