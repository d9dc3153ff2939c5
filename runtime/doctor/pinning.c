#include "runtime/doctor/pinning.h"

#include "base/bounds.h"
#include "base/json.h"
#include "base/units.h"
#include "machine/advice.h"
#include "platform/memory.h"

/* The expected limit is so many pieces, and the trial goes a quarter beyond it. */
enum { PIECES = 64, MOST_PIECES = PIECES + PIECES / 4, GRAIN_BYTES = 64 << 10, COPY_BYTES = 256 };

struct trial {
    struct device *card;
    struct stream *stream;
    void *vram;
    size_t piece_bytes, pinned;
    void *pieces[MOST_PIECES];
};

/* A driver may leave the work until the memory is first used. */
static device_fault pin_and_use(struct trial *trial, void *piece) {
    struct device *card = trial->card;
    device_fault fault = card->backend->pin(card, piece, trial->piece_bytes);
    if (fault) return fault;
    fault =
        card->backend->copy(card, trial->stream, COPY_TO_DEVICE, trial->vram, piece, COPY_BYTES);
    if (!fault) fault = card->backend->stream_sync(card, trial->stream);
    if (fault) card->backend->unpin(card, piece);
    return fault;
}

static device_fault add_piece(struct trial *trial) {
    void *piece = region_reserve(trial->piece_bytes);
    device_fault fault = piece && region_commit(piece, trial->piece_bytes)
                             ? pin_and_use(trial, piece)
                             : "the system will commit no more memory";
    if (fault)
        region_release(piece, trial->piece_bytes);
    else
        trial->pieces[trial->pinned++] = piece;
    return fault;
}

static device_fault pin_until_refused(struct trial *trial) {
    struct device *card = trial->card;
    size_t most = smaller(MOST_PIECES, ds4p_available_ram() / 4 * 3 / trial->piece_bytes);
    device_fault fault = card->backend->stream_create(card, &trial->stream);
    if (!fault) fault = card->backend->alloc(card, COPY_BYTES, &trial->vram);
    while (!fault && trial->pinned < most) fault = add_piece(trial);
    return fault;
}

static void end_trial(const struct trial *trial) {
    struct device *card = trial->card;
    if (trial->stream) card->backend->stream_destroy(card, trial->stream);
    if (trial->vram) card->backend->free(card, trial->vram);
    for (size_t i = 0; i < trial->pinned; i++) {
        card->backend->unpin(card, trial->pieces[i]);
        region_release(trial->pieces[i], trial->piece_bytes);
    }
}

json_t *pinning_examine(struct device *card, json_t *advice) {
    uint64_t expected = card->info.pinnable_bytes;
    if (!expected) return NULL;
    struct trial trial = {.card = card,
                          .piece_bytes = larger(expected / PIECES / GRAIN_BYTES, 1) * GRAIN_BYTES};
    device_fault refusal = pin_until_refused(&trial);
    uint64_t pinned = trial.pinned * trial.piece_bytes;
    if (refusal && pinned + trial.piece_bytes <= device_pin_allowance(expected))
        advice_add(
            advice, ADVICE_NOTE,
            "%s pinned only %s of the %s expected (%s). Copies from the rest of the RAM tier "
            "are slower. Close other programs that use the card.",
            card->info.id, format_size(pinned).text, format_size(expected).text, refusal);
    json_t *report =
        json_pack("{sI sI so}", "expected_bytes", (json_int_t)expected, "pinned_bytes",
                  (json_int_t)pinned, "refusal", refusal ? report_text(refusal) : json_null());
    end_trial(&trial);
    return report;
}
