/* Replies as text, and extended regular expressions in which ^ and $ match at each line. */
#ifndef SUPPORT_PATTERN_H
#define SUPPORT_PATTERN_H

#include "harness.h"

bool pattern_matches(const char *pattern, const char *text);
/* Replaces the last group of every match. */
const char *pattern_replace(const char *text, const char *pattern, const char *with);
/* A line for each value, which starts with its type. A list that is not empty closes with "end". */
const char *reply_lines(const struct reply *reply, bool types_only);

#endif
