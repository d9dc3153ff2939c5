#include "runtime/text/chat/channel_header.h"

#define BODY "<|message|>"

enum { LONGEST_HEADER = LONGEST_NAME + 128 };

static const char *const markers[] = {"<|end|>",     "<|start|>",     "<|call|>", "<|return|>",
                                      "<|channel|>", "<|constrain|>", BODY};
enum { MARKERS = sizeof markers / sizeof *markers, MARKERS_BETWEEN_MESSAGES = 4 };

bool is_header_marker(const char *spelling) {
    for (size_t i = 0; i < MARKERS; i++)
        if (strcmp(spelling, markers[i]) == 0) return true;
    return false;
}

static bool scan_marker(struct scanner *scanner, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (scan_text(scanner, markers[i])) return true;
    return false;
}

bool scan_header_marker(struct scanner *scanner) {
    return scan_marker(scanner, MARKERS);
}

static bool scan_word(struct scanner *scanner, const char *word) {
    struct scanner ahead = *scanner;
    if (!scan_text(&ahead, word) || scan_sees(&ahead, LETTERS)) return false;
    *scanner = ahead;
    return true;
}

/* Moves past a part that headers are known to have. */
static bool scan_part(struct scanner *scanner, const struct call_rules *rules,
                      struct channel_header *header) {
    if (scan_text(scanner, "to=")) {
        struct span name;
        if (scan_word(scanner, "assistant")) return true;
        scan_text(scanner, "functions.");
        if (!scan_tool_name(scanner, rules, WHITE_SPACE "<{", &name)) return false;
        header->recipient = name;
    } else if (scan_word(scanner, "analysis")) {
        header->is_analysis = true;
    } else if (scan_word(scanner, "final") || scan_word(scanner, "commentary")) {
        header->is_analysis = false;
    } else {
        return scan_header_marker(scanner) || scan_text(scanner, "assistant") ||
               scan_word(scanner, "json") || scan_word(scanner, "code") || scan_space(scanner);
    }
    return true;
}

bool sees_recipient(struct scanner scanner, const struct call_rules *rules) {
    struct scanner ahead = scanner;
    struct channel_header header = {0};
    if (!scan_text(&ahead, "to=")) return false;
    for (size_t start = scanner.at; scanner.at - start < LONGEST_HEADER;) {
        ahead = scanner;
        if (scan_text(&ahead, BODY)) return true;
        if (scan_marker(&ahead, MARKERS_BETWEEN_MESSAGES) || !scan_part(&scanner, rules, &header))
            break;
    }
    return false;
}

/* Without its last token, the header ends where the arguments or unknown words begin. */
void scan_header(struct scanner *scanner, const struct call_rules *rules,
                 struct channel_header *header) {
    struct scanner ahead = *scanner;
    struct channel_header read = *header;
    bool is_known = true;
    for (size_t start = ahead.at;
         ahead.at - start < LONGEST_HEADER && scan_peek(&ahead) != END_OF_TEXT;) {
        bool is_addressed = read.recipient.end > 0;
        if (scan_text(&ahead, BODY) || (is_addressed && scan_sees(&ahead, "{"))) {
            *scanner = ahead;
            *header = read;
            return;
        }
        if (scan_marker(&ahead, MARKERS_BETWEEN_MESSAGES)) {
            if (!is_known || is_addressed) return;
            read.is_analysis = false;
        } else if (!scan_part(&ahead, rules, &read)) {
            is_known = false;
            ahead.at += ahead.at < ahead.end;
        }
        if (!is_known) continue;
        *scanner = ahead;
        *header = read;
    }
}
