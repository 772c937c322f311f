/* Mounts that only this test, and what it starts afterwards, can see. They end with it. */
#ifndef SUPPORT_MOUNTS_H
#define SUPPORT_MOUNTS_H

/* Comes first, and after making network hosts, which grants the right where root is not needed.
 * Skips the test if it is not allowed. */
void mounts_begin(void);
/* Covers a file with one that holds this text, and returns the path through which to change it. */
const char *mounts_cover(const char *path, const char *text);
/* Covers a folder with an empty disk of 256 KB. */
void mounts_small_disk(const char *folder);

#endif
