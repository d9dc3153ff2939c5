/* ds4-pager chat: a conversation in the terminal. Replies go to stdout, and thinking to stderr. */
#include "base/units.h"
#include "tools/cli/command.h"
#include "tools/cli/spelling.h"
#include "tools/io/files.h"
#include "tools/io/interrupt.h"
#include "tools/io/line_editor.h"
#include "tools/io/output.h"
#include "tools/report/render.h"
#include "tools/report/rows.h"
#include "tools/server/jobs/strings.h"
#include "tools/session/chat_template.h"
#include "tools/session/generation.h"
#include "tools/session/sampling.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct settings {
    struct session_settings session;
    struct conversation_settings conversation;
    struct sampling_settings sampling;
    const char *system;
    int think; /* a ds4p_switch */
    bool resumes;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec chat_options[] = {
    {{"-sys", "--system", "--system-prompt"}, "TEXT", OPTION_TEXT, FIELD(system),
     .help = "a system message"},
    {{"--think"}, "auto|on|off", OPTION_CHOICE, FIELD(think),
     .help = "whether a reasoning model thinks first; /think changes it"},
    {{"--resume"}, NULL, OPTION_FLAG, FIELD(resumes), .help = "go on with the last conversation"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model", model_source_options, FIELD(session.model)},
    {"Conversation", chat_options, 0},
    {NULL, conversation_options, FIELD(conversation)},
    {"Sampling (by default, what the model suggests)", sampling_options, FIELD(sampling)},
    {"Memory and speed", session_options, FIELD(session)},
    {0},
};

static const char help[] = "/stats              speed, and where the experts came from\n"
                           "/think auto|on|off  whether the model thinks first\n"
                           "/undo               forget the last message and its reply\n"
                           "/clear              start a new conversation\n"
                           "/resume             go on with the last conversation\n"
                           "/quit               or Ctrl-D\n"
                           "Ctrl-C stops a reply. End a line with \\ to add another.";

struct conversation {
    const struct settings *settings;
    struct session session;
    struct saves saves;
    ds4p_sampler_options sampling;
    ds4p_sampler *sampler;
    ds4p_switch think;
    ds4p_message *messages; /* their content is ours */
    size_t count;
    bool is_over;
};

/* ---- Messages ---- */

static enum outcome add_message(struct conversation *conversation, ds4p_role role,
                                const char *text) {
    ds4p_message *messages =
        reallocarray(conversation->messages, conversation->count + 1, sizeof *messages);
    if (!messages) return out_of_memory();
    conversation->messages = messages;
    char *content = strdup(text);
    if (!content) return out_of_memory();
    messages[conversation->count++] =
        (ds4p_message){.size = sizeof *messages, .role = role, .content = content};
    return DONE;
}

static void keep_messages(struct conversation *conversation, size_t count) {
    while (conversation->count > count)
        free((void *)conversation->messages[--conversation->count].content);
}

static bool has_system_message(const struct conversation *conversation) {
    return conversation->count > 0 && conversation->messages[0].role == DS4P_ROLE_SYSTEM;
}

/* ---- Saving and resuming ---- */

static const char saved_name[] = "chat";
static const char *const role_names[] = {"user", "assistant", "system"}; /* by ds4p_role */

static void save_messages(const struct conversation *conversation) {
    json_t *saved = json_array();
    for (const ds4p_message *message = conversation->messages;
         message < conversation->messages + conversation->count; message++)
        json_array_append_new(saved, json_pack("{ss so}", "role", role_names[message->role],
                                               "content", lenient_string(message->content)));
    char *text =
        json_array_size(saved) == conversation->count ? json_dumps(saved, JSON_COMPACT) : NULL;
    saves_save_messages(&conversation->saves, saved_name, text, saved_name, 1);
    free(text);
    json_decref(saved);
}

/* A system message that was given now replaces the saved one. */
static enum outcome resume(struct conversation *conversation) {
    json_t *saved = saves_load_messages(&conversation->saves, saved_name);
    if (!saved) {
        console_complain("there is no saved conversation to resume.");
        return DONE;
    }
    keep_messages(conversation, conversation->settings->system != NULL);
    enum outcome outcome = DONE;
    for (size_t i = 0; outcome == DONE && i < json_array_size(saved); i++) {
        const char *name = "", *content = "";
        json_unpack(json_array_get(saved, i), "{ss ss}", "role", &name, "content", &content);
        int role = word_index(name, "user|assistant|system");
        if (role >= 0 && (role != DS4P_ROLE_SYSTEM || conversation->count == 0))
            outcome = add_message(conversation, role, content);
    }
    json_decref(saved);
    size_t count = conversation->count - has_system_message(conversation);
    console_note("Resumed a conversation of %zu message%s.", count, plural(count));
    return outcome;
}

/* ---- A reply ---- */

struct turn {
    struct generation generation;
    struct reply shown;
    struct buffer text;
    bool is_thinking;
    enum outcome outcome; /* of showing it */
};

static void show_thinking(const char *text, size_t length) {
    bool dims = console_columns() > 0 && !environment("NO_COLOR");
    if (dims) fputs("\x1b[2m", stderr);
    safe_text_add(&(struct safe_text){.hide_controls = true}, text, length, stderr);
    if (dims) fputs("\x1b[0m", stderr);
    fflush(stderr);
}

static void set_thinking(struct turn *turn, bool is_thinking) {
    const char *mark = is_thinking ? "[thinking] " : "\n\n";
    if (is_thinking != turn->is_thinking) show_thinking(mark, strlen(mark));
    turn->is_thinking = is_thinking;
}

static void on_part(void *user, const ds4p_reply_part *part) {
    struct turn *turn = user;
    set_thinking(turn, part->kind == DS4P_REPLY_REASONING);
    if (turn->is_thinking) {
        show_thinking(part->text, part->length);
    } else if (turn->outcome == DONE) {
        buffer_add(&turn->text, part->text, part->length);
        turn->outcome = reply_add(&turn->shown, part->text, part->length);
        turn->generation.is_stopped = turn->outcome != DONE;
    }
}

/* A write that Ctrl-C interrupted leaves an error on stdout, which the next flush would report. */
static bool forgive_ctrl_c(void) {
    if (!interrupt_forgive()) return false;
    clearerr(stdout);
    return true;
}

static enum outcome open_sampler(struct conversation *conversation) {
    ds4p_sampler_close(conversation->sampler);
    ds4p_error error;
    return outcome_of(
        ds4p_sampler_open(ds4p_model_describe(conversation->session.model)->vocabulary,
                          &conversation->sampling, &conversation->sampler, &error),
        &error);
}

/* Penalties count the prompt, so with them each turn has a sampler, and a seed, of its own. */
static enum outcome prepare_sampler(struct conversation *conversation,
                                    struct generation *generation) {
    ds4p_sampler_options *sampling = &conversation->sampling;
    if (sampling->penalty_window) {
        sampling->earlier = generation->prompt;
        sampling->earlier_count = generation->prompt_tokens;
        TRY(open_sampler(conversation));
        sampling->seed++;
    }
    generation->sampler = conversation->sampler;
    return DONE;
}

static enum outcome generate(struct conversation *conversation, struct turn *turn) {
    static const char *const endings[ENDING_FAULT + 1] = {[ENDING_LIMIT] = "; cut short by -n",
                                                          [ENDING_CONTEXT] =
                                                              "; the context is full",
                                                          [ENDING_CANCELLED] = "; stopped"};
    struct generation *generation = &turn->generation;
    TRY(prepare_sampler(conversation, generation));
    generation_run(generation, &conversation->session);
    forgive_ctrl_c();
    if (turn->outcome == INTERRUPTED && generation->ending == ENDING_STOPPED)
        generation->ending = ENDING_CANCELLED;
    set_thinking(turn, false);
    if (turn->outcome != INTERRUPTED) TRY(turn->outcome);
    TRY(reply_end(&turn->shown));
    if (generation->ending >= ENDING_ERROR) return generation_outcome(generation);
    const char *ending = endings[generation->ending];
    generation_print(generation, "[", make_label("%s]\n", ending ? ending : "").text);
    if (turn->text.is_out_of_memory) return out_of_memory();
    /* A question that was stopped before any answer is forgotten. */
    if (generation->ending == ENDING_CANCELLED && turn->text.length == 0) {
        keep_messages(conversation, conversation->count - 1);
        return DONE;
    }
    TRY(add_message(conversation, DS4P_ROLE_ASSISTANT, buffer_text(&turn->text)));
    save_messages(conversation);
    session_save(&conversation->session);
    return DONE;
}

static enum outcome answer(struct conversation *conversation, const char *question) {
    TRY(add_message(conversation, DS4P_ROLE_USER, question));
    const ds4p_tokenizer *tokenizer = ds4p_model_tokenizer(conversation->session.model);
    const struct integer *limit = &conversation->settings->conversation.limit;
    ds4p_chat chat = {.size = sizeof chat,
                      .messages = conversation->messages,
                      .message_count = conversation->count,
                      .think = conversation->think,
                      .thinking_budget =
                          conversation_thinking_budget(&conversation->settings->conversation)};
    chat_template_review_thinking(tokenizer, chat.think);
    struct turn turn = {.shown = reply_begin(),
                        .generation = {.is_chat = true, .limit = limit->given ? limit->value : -1}};
    struct generation *generation = &turn.generation;
    uint32_t context = ds4p_engine_describe(conversation->session.engine)->context;
    ds4p_token *tokens;
    ds4p_error error;
    TRY(outcome_of(
        ds4p_chat_tokenize(tokenizer, &chat, &tokens, &generation->prompt_tokens, &error), &error));
    generation->prompt = tokens;
    enum outcome outcome = outcome_of(
        ds4p_reply_open(tokenizer, &chat, on_part, &turn, &generation->reply, &error), &error);
    if (generation->prompt_tokens >= context) {
        console_complain("with that message the conversation has %zu tokens, and the context holds "
                         "%u. Use /undo or /clear, or start again with a higher -c.",
                         generation->prompt_tokens, context);
        keep_messages(conversation, conversation->count - 1);
    } else if (outcome == DONE) {
        outcome = generate(conversation, &turn);
    }
    ds4p_reply_close(generation->reply);
    buffer_free(&turn.text);
    ds4p_free(tokens);
    return outcome;
}

/* ---- Commands ---- */

static enum outcome show_stats(struct conversation *conversation) {
    json_t *report;
    TRY(session_report(&conversation->session, &report));
    render_brief(report, stdout);
    print_row(stdout, "More", "`ds4-pager stats %d`, in another terminal", (int)getpid());
    json_decref(report);
    return output_flush();
}

static void change_thinking(struct conversation *conversation, const char *word) {
    int think = word_index(word, "auto|on|off");
    uint32_t abilities = ds4p_chat_abilities(ds4p_model_tokenizer(conversation->session.model));
    if (think < 0)
        console_complain("/think takes auto, on or off.");
    else if (think != DS4P_SWITCH_AUTO &&
             !(abilities & (think == DS4P_SWITCH_ON ? DS4P_CAN_THINK : DS4P_CAN_SKIP_THINKING)))
        console_complain("this model cannot have thinking %s.", word);
    else
        conversation->think = think;
}

static enum outcome obey(struct conversation *conversation, const char *line) {
    enum { STATS, UNDO, CLEAR, QUIT, EXIT, THINK, HELP, RESUME };
    size_t length = strcspn(line, " "), first = has_system_message(conversation);
    struct label name = make_label("%.*s", (int)length, line);
    switch (word_index(name.text, "/stats|/undo|/clear|/quit|/exit|/think|/help|/resume")) {
    case STATS:
        return show_stats(conversation);
    case UNDO:
        if (conversation->count < first + 2) return DONE;
        keep_messages(conversation, conversation->count - 2);
        save_messages(conversation);
        return DONE;
    case RESUME:
        return resume(conversation);
    case CLEAR:
        keep_messages(conversation, first);
        return DONE;
    case QUIT:
    case EXIT:
        conversation->is_over = true;
        return DONE;
    case THINK:
        change_thinking(conversation, line + length + strspn(line + length, " "));
        return DONE;
    case HELP:
        console_note("%s", help);
        return DONE;
    default:
        console_complain("there is no command %s. See /help; to send it, start with a space.",
                         name.text);
        return DONE;
    }
}

/* A path, or a comment in C, is no command. */
static bool is_command(const char *line) {
    size_t length = line[0] == '/' ? 1 + strspn(line + 1, "abcdefghijklmnopqrstuvwxyz") : 0;
    return length > 1 && (!line[length] || line[length] == ' ');
}

/* On a terminal Ctrl-C never ends the chat, even if it comes too late to stop a reply. */
static bool is_told_to_quit(const struct line_editor *editor) {
    return interrupt_signal() && !(editor->terminal && forgive_ctrl_c());
}

static enum outcome converse(struct conversation *conversation, struct line_editor *editor) {
    struct buffer line = {0};
    enum outcome outcome = DONE;
    if (editor->terminal)
        console_note("Type a message, or /help. Ctrl-C stops a reply; Ctrl-D quits.\n");
    while (outcome == DONE && !conversation->is_over && !is_told_to_quit(editor)) {
        if (!line_editor_read(editor, &line))
            conversation->is_over = !editor->terminal || !forgive_ctrl_c();
        else if (line.is_out_of_memory)
            outcome = out_of_memory();
        else if (line.length > 0)
            outcome = (is_command(line.bytes) ? obey : answer)(conversation, line.bytes);
    }
    buffer_free(&line);
    TRY(editor->outcome);
    return outcome == DONE && interrupt_signal() ? INTERRUPTED : outcome;
}

static enum outcome prepare(struct conversation *conversation) {
    const struct settings *settings = conversation->settings;
    struct session *session = &conversation->session;
    TRY(session_open_model(session));
    if (!ds4p_chat_format(ds4p_model_tokenizer(session->model)))
        return failed(
            "this model has no chat format that ds4-pager knows. Use `ds4-pager run --raw`.");
    TRY(generation_check_thinking(session, conversation->think));
    if (settings->system) TRY(add_message(conversation, DS4P_ROLE_SYSTEM, settings->system));
    conversation->sampling = sampling_choose(&settings->sampling, session->model);
    TRY(open_sampler(conversation));
    saves_open(&conversation->saves, &settings->conversation);
    session->saves = &conversation->saves;
    TRY(generation_load(session, &settings->conversation));
    return settings->resumes ? resume(conversation) : DONE;
}

static enum outcome chat(const void *parsed) {
    const struct settings *settings = parsed;
    TRY(model_source_check(&settings->session.model));
    TRY(session_check_outputs(&settings->session, NULL, NULL));
    struct conversation conversation = {
        .settings = settings,
        .session.settings = &settings->session,
        .think = conversation_think(&settings->conversation, settings->think)};
    struct line_editor editor = {0};
    enum outcome outcome = prepare(&conversation);
    if (outcome == DONE) outcome = line_editor_open(&editor, !settings->conversation.no_history);
    if (outcome == DONE) outcome = converse(&conversation, &editor);
    line_editor_close(&editor);
    keep_messages(&conversation, 0);
    free(conversation.messages);
    ds4p_sampler_close(conversation.sampler);
    return session_finish(
        &conversation.session, outcome,
        json_pack("{ss ss}", "command", "chat", "stop", session_stop_reason(outcome)));
}

const struct command chat_command = {
    .name = "chat",
    .summary = "Hold a conversation in the terminal",
    .usage = "-m MODEL [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .takes_llama_options = true,
    .run = chat,
};
