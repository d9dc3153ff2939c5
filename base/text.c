#include "base/text.h"

#include "base/bounds.h"
#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* UTF-32LE's mark begins with UTF-16LE's. */
static const struct encoding {
    const char *name, *mark;
    size_t mark_bytes;
} encodings[] = {
    {"UTF-32LE", "\xFF\xFE\0\0", 4},
    {"UTF-32BE", "\0\0\xFE\xFF", 4},
    {"UTF-16LE", "\xFF\xFE", 2},
    {"UTF-16BE", "\xFE\xFF", 2},
    {NULL, UTF8_MARK, 3},
    {NULL, "", 0},
};

/* If more bytes may follow, the mark that is found can be longer than those at hand. */
static const struct encoding *encoding_of(const char *bytes, size_t length, bool is_whole) {
    const struct encoding *encoding = encodings;
    while ((is_whole && length < encoding->mark_bytes) ||
           memcmp(bytes, encoding->mark, smaller(length, encoding->mark_bytes)) != 0)
        encoding++;
    return encoding;
}

/* Converts as far as the input is sound and the output has room. Gives 0 or an errno. */
static int convert(const struct encoding *encoding, char **from, size_t *left, char **to,
                   size_t room) {
    iconv_t conversion = iconv_open("UTF-8", encoding->name);
    if ((intptr_t)conversion == -1) return ENOTSUP;
    int cause = iconv(conversion, from, left, to, &room) == (size_t)-1 ? errno : 0;
    iconv_close(conversion);
    return cause;
}

const char *text_strerror(int cause) {
    return cause == EILSEQ    ? "it is not in the encoding that its byte-order mark names"
           : cause == ENOTSUP ? "the C library lacks the gconv module for its encoding"
                              : strerror(cause);
}

size_t text_line_at(const char *text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++) line += text[i] == '\n';
    return line;
}

ds4p_status text_decode(const char *name, char *bytes, size_t length, struct utf8_text *text,
                        ds4p_error *error) {
    *text = (struct utf8_text){.bytes = bytes};
    if (length == 0) return DS4P_OK;
    const struct encoding *encoding = encoding_of(bytes, length, true);
    text->bytes = bytes += encoding->mark_bytes;
    text->length = length -= encoding->mark_bytes;
    if (!encoding->name) return DS4P_OK;

    size_t room = length + length / 2; /* two bytes of UTF-16 make at most three */
    char *converted = calloc(room + 1, 1), *end = converted;
    if (!converted) return fail_out_of_memory(error);
    int cause = convert(encoding, &bytes, &length, &end, room);
    if (cause == 0) {
        *text = (struct utf8_text){converted, end - converted, converted};
        return DS4P_OK;
    }
    size_t line = text_line_at(converted, end - converted);
    free(converted);
    if (cause == ENOTSUP)
        return fail(error, DS4P_UNSUPPORTED, "%s cannot be read: %s.", name, text_strerror(cause));
    return fail(error, DS4P_BAD_FILE, "%s is not valid %s: line %zu has the byte 0x%02X.", name,
                encoding->name, line, (unsigned char)*bytes);
}

/* ---- Streams ---- */

enum { STREAM_BYTES = 8192 };

struct text_stream {
    int descriptor, failure;
    bool has_ended;
    const struct encoding *encoding; /* NULL until enough has arrived to tell */
    char held[STREAM_BYTES], *next;
    size_t left;
    char text[STREAM_BYTES];
    size_t length, taken;
};

static bool read_more(struct text_stream *stream) {
    stream->next = memmove(stream->held, stream->next, stream->left);
    ssize_t count =
        read(stream->descriptor, stream->held + stream->left, STREAM_BYTES - stream->left);
    if (count > 0) stream->left += count;
    stream->has_ended = count == 0;
    return count >= 0;
}

/* Waits for no byte that it can do without, since whoever writes to a pipe may await an answer. */
static ssize_t decode_more(struct text_stream *stream, char *text, size_t room) {
    while (!stream->encoding) {
        const struct encoding *found = encoding_of(stream->next, stream->left, stream->has_ended);
        if (found->mark_bytes <= stream->left) {
            stream->encoding = found;
            stream->next += found->mark_bytes;
            stream->left -= found->mark_bytes;
        } else if (!read_more(stream)) {
            return -1;
        }
    }
    for (char *end = text;;) {
        int cause = 0;
        if (stream->encoding->name) {
            cause = convert(stream->encoding, &stream->next, &stream->left, &end, room);
        } else {
            end = mempcpy(text, stream->next, smaller(stream->left, room));
            stream->next += end - text;
            stream->left -= end - text;
        }
        if (end > text || (cause == 0 && stream->has_ended)) return end - text;
        /* EINVAL is a character that has only begun. */
        if (cause != 0 && (cause != EINVAL || stream->has_ended)) {
            errno = cause == EINVAL ? EILSEQ : cause;
            return -1;
        }
        if (!read_more(stream)) return -1;
    }
}

struct text_stream *text_stream(int descriptor) {
    if (descriptor < 0) return NULL;
    struct text_stream *stream = calloc(1, sizeof *stream);
    if (!stream) {
        close(descriptor);
        errno = ENOMEM;
        return NULL;
    }
    stream->descriptor = descriptor;
    stream->next = stream->held;
    return stream;
}

struct text_stream *text_open(const char *path) {
    return text_stream(open(path, O_RDONLY | O_CLOEXEC));
}

void text_close(struct text_stream *stream) {
    if (stream) close(stream->descriptor);
    free(stream);
}

int text_peek(struct text_stream *stream) {
    if (stream->taken == stream->length) {
        ssize_t count =
            stream->failure ? 0 : decode_more(stream, stream->text, sizeof stream->text);
        if (count < 0) stream->failure = errno;
        if (count <= 0) return EOF;
        stream->length = count;
        stream->taken = 0;
    }
    return (unsigned char)stream->text[stream->taken];
}

int text_take(struct text_stream *stream) {
    int byte = text_peek(stream);
    stream->taken += byte != EOF;
    return byte;
}

int text_failure(const struct text_stream *stream) {
    return stream->failure;
}

void text_read_first_line(const char *path, char *line, size_t size) {
    struct text_stream *stream = text_open(path);
    size_t length = 0;
    for (int byte;
         stream && length + 1 < size && (byte = text_take(stream)) != EOF && byte != '\n';)
        line[length++] = (char)byte;
    line[length] = '\0';
    text_close(stream);
}

static size_t feed_parser(void *bytes, size_t room, void *user) {
    struct text_stream *stream = user;
    if (text_peek(stream) == EOF) return 0;
    size_t count = smaller(room, stream->length - stream->taken);
    memcpy(bytes, stream->text + stream->taken, count);
    stream->taken += count;
    return count;
}

json_t *text_parse_json(struct text_stream *stream, json_error_t *error, int *cause) {
    *cause = errno;
    if (!stream) return NULL;
    json_t *json = json_load_callback(feed_parser, stream, 0, error);
    *cause = json ? 0 : stream->failure;
    text_close(stream);
    return json;
}
