#define _GNU_SOURCE /* NOLINT: unshare */
#include "support_mounts.h"

#include "harness_base.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>

static void need(int result)
{
    if (result == -1)
        harness_skip("cannot make private mounts: %s", strerror(errno));
}

void mounts_begin(void)
{
    need(unshare(CLONE_NEWNS));
    need(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

const char *mounts_cover(const char *path, const char *text)
{
    const char *cover = textf("%s%s", harness_folder(), strrchr(path, '/'));
    file_put(cover, "%s", text);
    need(mount(cover, path, NULL, MS_BIND, NULL));
    return cover;
}

void mounts_small_disk(const char *folder)
{
    need(mount("tmpfs", folder, "tmpfs", 0, "size=256k"));
}
