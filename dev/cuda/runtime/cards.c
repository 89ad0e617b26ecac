#define _GNU_SOURCE
#include "cards.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

static const uint64_t FIRST_ADDRESS = 1ULL << 56, ALIGNMENT = 2 << 20;

static const char *folder(void) {
    const char *path = getenv("HOLLOW_CUDA");
    if (!path) {
        fputs("hollow CUDA: set HOLLOW_CUDA to the folder that describes the cards\n", stderr);
        abort();
    }
    return path;
}

/* The file is read at every call, since a neighbour may come and go. */
static int read_cards(Card cards[MOST_CARDS]) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cards", folder());
    FILE *file = fopen(path, "re");
    int count = 0;
    for (Card *c = cards; file && count < MOST_CARDS; c++, count++) {
        int fields = fscanf(file, "%15s %" SCNd64 " %" SCNd64 " %" SCNd64 " %d.%d %d %d %95[^\n]",
                            c->state, &c->total, &c->driver, &c->neighbour, &c->major, &c->minor,
                            &c->multiprocessors, &c->shared_memory, c->name);
        if (fields != 9) break;
    }
    if (file) fclose(file);
    return count;
}

int card_count(void) {
    Card cards[MOST_CARDS];
    return read_cards(cards);
}

Card card_at(int index) {
    Card cards[MOST_CARDS] = {0};
    read_cards(cards);
    return cards[index];
}

int64_t used_bytes(int card) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*.held", folder());
    int64_t used = card_at(card).neighbour;
    glob_t files;
    if (glob(pattern, 0, NULL, &files)) return used;
    for (size_t n = 0; n < files.gl_pathc; n++) {
        int file = open(files.gl_pathv[n], O_RDONLY | O_CLOEXEC);
        int64_t held;
        bool holder_lives = flock(file, LOCK_SH | LOCK_NB) != 0;
        if (holder_lives && pread(file, &held, sizeof held, card * sizeof held) == sizeof held)
            used += held;
        close(file);
    }
    globfree(&files);
    return used;
}

int64_t free_bytes(int index) {
    Card card = card_at(index);
    int64_t left = card.total - card.driver - used_bytes(index);
    return left > 0 ? left : 0;
}

bool take(const char *kind, int card, int64_t bytes) {
    static int own_file = -1;
    static int64_t held[MOST_CARDS];

    /* The folder's lock keeps two processes from taking the same room. */
    int lock = open(folder(), O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    if (own_file < 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s-XXXXXX.held", folder(), kind);
        own_file = mkostemps(path, sizeof ".held" - 1, O_CLOEXEC);
        if (own_file < 0 || flock(own_file, LOCK_EX)) abort();
    }
    bool fits = bytes <= free_bytes(card);
    if (fits) held[card] += bytes;
    if (pwrite(own_file, held, sizeof held, 0) != sizeof held) abort();
    close(lock);
    return fits;
}

uint64_t new_address(uint64_t size) {
    static uint64_t next = FIRST_ADDRESS;
    return __atomic_fetch_add(&next, (size / ALIGNMENT + 1) * ALIGNMENT, __ATOMIC_RELAXED);
}

bool on_device(const void *address) { return (uint64_t)address >= FIRST_ADDRESS; }
