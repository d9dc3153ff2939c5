#include "runtime/text/chat/reply_parts.h"

#include <stdlib.h>

static void tell_of(const struct reply_parts *parts, ds4p_reply_part_kind kind, const char *text,
                    size_t length, const json_t *name) {
    if (!parts->is_out_of_memory)
        parts->on_part(parts->user,
                       &(ds4p_reply_part){kind, text, length, json_string_value(name)});
}

static void free_part(struct kept_part *part) {
    prompt_free(&part->text);
    json_decref(part->name);
}

static void keep(struct reply_parts *parts, kept_parts *list, struct kept_part part) {
    if (!part.text.is_out_of_memory && list_push(list, part)) return;
    parts->is_out_of_memory = true;
    free_part(&part);
}

static void clear(kept_parts *list) {
    for (size_t i = 0; i < list->count; i++) free_part(&list->items[i]);
    list->count = 0;
}

void parts_give(struct reply_parts *parts, ds4p_reply_part_kind kind, const char *text,
                size_t length) {
    if (length == 0) return;
    if (parts->delayed.count == 0) {
        tell_of(parts, kind, text, length, NULL);
        return;
    }
    struct kept_part part = {.kind = kind};
    prompt_text_part(&part.text, text, text + length);
    keep(parts, &parts->delayed, part);
}

static bool has_room(const struct reply_parts *parts) {
    return !parts->one_call || parts->call_count == 0;
}

bool parts_may_stream(const struct reply_parts *parts) {
    return parts->streams_calls && parts->held.count == 0 && has_room(parts);
}

static void stream(struct reply_parts *parts, const json_t *name, const char *text, size_t end) {
    if (!parts->has_started) tell_of(parts, DS4P_REPLY_CALL_START, "", 0, name);
    if (end > parts->streamed)
        tell_of(parts, DS4P_REPLY_CALL_PIECE, text + parts->streamed, end - parts->streamed, name);
    parts->has_started = true;
    parts->streamed = end;
}

void parts_stream_call(struct reply_parts *parts, const struct call_reader *reader) {
    stream(parts, reader->name, reader->arguments.text.items, reader->settled);
}

void parts_hold_call(struct reply_parts *parts, struct call_reader *reader) {
    keep(parts, &parts->held, (struct kept_part){DS4P_REPLY_CALL, reader->arguments, reader->name});
    reader->arguments = (struct prompt){0};
    reader->name = NULL;
}

static void tell_kept(const struct reply_parts *parts, const struct kept_part *part) {
    tell_of(parts, part->kind, part->text.text.items, part->text.text.count, part->name);
}

void parts_give_held(struct reply_parts *parts) {
    for (size_t i = 0; i < parts->held.count && has_room(parts); i++, parts->call_count++) {
        struct kept_part *call = &parts->held.items[i];
        if (parts->streams_calls) {
            stream(parts, call->name, call->text.text.items, call->text.text.count);
            tell_kept(parts, call);
            parts->has_started = false;
            parts->streamed = 0;
        } else {
            keep(parts, &parts->delayed, *call);
            *call = (struct kept_part){0};
        }
    }
    clear(&parts->held);
}

void parts_drop_held(struct reply_parts *parts) {
    clear(&parts->held);
}

void parts_end(struct reply_parts *parts) {
    for (size_t i = 0; i < parts->delayed.count; i++) tell_kept(parts, &parts->delayed.items[i]);
    clear(&parts->delayed);
}

void parts_free(struct reply_parts *parts) {
    clear(&parts->held);
    clear(&parts->delayed);
    free(parts->held.items);
    free(parts->delayed.items);
}
