/* kctl: finds the command, runs it, and turns its outcome into output and an exit status. */
#include <errno.h>
#include <string.h>

#include "client/kctl/cli/help.h"
#include "client/kctl/cli/report.h"
#include "client/kctl/commands/commands.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE, EXIT_NO_DAEMON };

#define X(name) &name##_command,
static const struct command *const commands[] = {COMMANDS(X) NULL};
#undef X

struct words {
    int count;
    char **list; /* ends with NULL */
};

static bool has_word(const struct words *words, const char *word)
{
    for (int at = 1; at < words->count && strcmp(words->list[at], "--") != 0; at++)
        if (strcmp(words->list[at], word) == 0)
            return true;
    return false;
}

/* Takes out the first word that is no flag, since flags may come before the command. */
static const char *take_word(struct words *words)
{
    for (int at = 1; at < words->count; at++) {
        const char *word = words->list[at];
        if (*word != '-') {
            memmove(words->list + at, words->list + at + 1, (size_t)(words->count-- - at) * sizeof(char *));
            return word;
        }
        at += strcmp(word, "--socket") == 0 || strcmp(word, "--device") == 0;
    }
    return NULL;
}

/* Leaves `*found` NULL where a family of commands is named, but no member. */
static gemmd_status find_command(const char *first, struct words *words, const struct command **found)
{
    const char *second = NULL;
    struct phrase members = {""};
    for (const struct command *const *command = commands; *command; command++) {
        if (!command_in_family(*command, first))
            continue;
        const char *member = strchr((*command)->name, ' ');
        if (member && !*members.text)
            second = take_word(words);
        if (!member || (second && strcmp(second, member + 1) == 0)) {
            *found = *command;
            return GEMMD_OK;
        }
        members = phrase("%s%s%s", members.text, *members.text ? "," : "", member);
    }
    if (!*members.text)
        return FAIL(GEMMD_ERROR_INVALID, "unknown command '%s'; 'kctl --help' lists them", first);
    if (second)
        return FAIL(GEMMD_ERROR_INVALID, "unknown command '%s %s': '%s' goes on with%s", first, second, first,
                    members.text);
    return GEMMD_OK;
}

static gemmd_status run_command(const struct command *command, const struct words *words, bool help,
                                json_t **report)
{
    struct call call;
    if (call_parse(command, words->count, words->list, &call) != GEMMD_OK ||
        (!help && call_check_operands(&call) != GEMMD_OK))
        return FAIL(GEMMD_ERROR_INVALID, "%s\nSee 'kctl %s --help'.", error_message(), command->name);
    if (help || flag_text(&call, "help")) {
        help_command(command);
        return GEMMD_OK;
    }
    const gemmd_status status = command->run(&call, report);
    progress_clear();
    if (*report && !flag_text(&call, "json"))
        command->print(*report);
    return status;
}

static gemmd_status dispatch(struct words *words, json_t **report)
{
    const char *first = take_word(words);
    const bool help_word = first && strcmp(first, "help") == 0;
    const bool help = help_word || has_word(words, "--help") || has_word(words, "-h");
    const struct command *command = NULL;
    first = help_word ? take_word(words) : first;
    if (first)
        TRY(find_command(first, words, &command));
    if (command)
        return run_command(command, words, help, report);
    if (has_word(words, "--version"))
        printf("kctl %s\n", gemmd_version());
    else if (help && has_word(words, "--manual"))
        help_manual(commands);
    else
        help_overview(help ? stdout : stderr, commands, first);
    return help || has_word(words, "--version") ? GEMMD_OK
                                                : FAIL(GEMMD_ERROR_INVALID, "no command was given");
}

static int exit_status(gemmd_status status)
{
    switch (status) {
    case GEMMD_OK:
        return EXIT_DONE;
    case GEMMD_ERROR_INVALID:
    case GEMMD_ERROR_NOT_FOUND:
    case GEMMD_ERROR_EXISTS:
        return EXIT_USAGE;
    case GEMMD_ERROR_NO_DAEMON:
        return EXIT_NO_DAEMON;
    default:
        return EXIT_FAILED;
    }
}

int main(int argc, char **argv)
{
    struct words words = {argc, argv};
    const bool json = has_word(&words, "--json");
    json_t *report = NULL;
    const gemmd_status status = dispatch(&words, &report);
    if (status != GEMMD_OK) {
        notice("%s", error_message());
        report = report ? report : json_object();
        json_object_set_new(report, "error",
                            json_pack("{s:s, s:o}", "status", gemmd_status_name(status), "message",
                                      json_text(error_message())));
    }
    if (json && report) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        putchar('\n');
    }
    json_decref(report);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        notice("cannot write the output: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return exit_status(status);
}
