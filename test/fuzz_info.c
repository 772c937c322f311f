/* Whatever a server says in INFO, what we take from it is fit to use and to save. */
#include "fuzz.h"
#include "monitor.h"

#include <string.h>

static void check_replica(void *owner, struct str host, uint16_t port, int64_t offset)
{
    (void)offset;
    REQUIRE(fuzz_is_inside(host, *(const struct str *)owner));
    REQUIRE(str_is_host(host) && host.size <= HOST_BYTES_MAX);
    REQUIRE(port > 0);
}

static bool is_id_or_empty(const char id[ID_SIZE])
{
    char copy[ID_SIZE];
    return memchr(id, '\0', ID_SIZE) != NULL && (id[0] == '\0' || str_to_id(str_of(id), copy));
}

void fuzz_one(struct str input)
{
    struct info info;
    memset(&info, 1, sizeof info);
    if (!info_parse(&info, input, check_replica, &input))
        return;
    REQUIRE(info.role == ROLE_MASTER || info.role == ROLE_REPLICA);
    REQUIRE(info.run_id[0] != '\0' && is_id_or_empty(info.run_id));
    REQUIRE(is_id_or_empty(info.replid) && is_id_or_empty(info.replid2));
    REQUIRE(memchr(info.master_host, '\0', sizeof info.master_host) != NULL);
    REQUIRE(info.master_port >= 0 && info.master_port <= UINT16_MAX);
    REQUIRE(info.priority >= 0);
    REQUIRE(info.link_down_s >= -1 && info.link_down_s <= NEVER / MS(1000));
}
