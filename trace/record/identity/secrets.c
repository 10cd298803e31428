#include "trace/record/identity/secrets.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/hash.h"
#include "base/macros.h"

/* Not <ctype.h>, which follows the traced program's locale. */
#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_CHARACTERS LOWER UPPER DIGITS "_-."

enum {
    MAX_NAME_LENGTH = 48,
    MAX_WHOLE_DIGITS = 12, /* a size in bytes fits, and a card number doesn't */
    MIN_PIN_LENGTH = 4,
    MIN_HASHED_JOB_LENGTH = 8,
};

/* Stems count anywhere in a name. Endings count only at the end of a word, so that --max-tokens and
 * --encoder-layers keep their numbers. */
static const char *const secret_stems[] = {"pass",   "secret", "auth",  "cred",    "cookie",
                                           "privat", "bearer", "licen", "account", "session"};
static const char *const secret_endings[] = {
    "token",     "key",  "keys", "pw",  "pwd", "pin", "otp", "code", "jwt", "sig",
    "signature", "salt", "card", "cvv", "ssn", "mfa", "2fa", "psk",  "sas"};
/* Short options that some programs use for a password, key, token or secret. */
#define SECRET_LETTERS "aAkKpPsStTuUwW"

/* Interpreters besides Python whose first argument is the script. */
static const char *const interpreters[] = {"julia", "node",   "ruby", "perl",
                                           "lua",   "luajit", "bash", "sh"};

/* What the last option says of the values that follow it. */
enum value_rule { NO_OPTION, NUMBERS, SHORT_NUMBERS, SECRETS };

static bool is_among(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_number(const char *text)
{
    text += is_among(*text, "+-");
    size_t whole = strspn(text, DIGITS);
    text += whole;
    size_t fraction = *text == '.' ? strspn(++text, DIGITS) : 0;
    text += fraction;
    if (is_among(*text, "eE")) {
        const char *exponent = text + 1 + is_among(text[1], "+-");
        size_t digits = strspn(exponent, DIGITS);
        text = digits == 1 || digits == 2 ? exponent + digits : text;
    }
    return !*text && whole + fraction > 0 && whole <= MAX_WHOLE_DIGITS;
}

static bool may_keep_value(const char *value, enum value_rule rule)
{
    return is_number(value) &&
           (rule == NUMBERS || (rule == SHORT_NUMBERS && strlen(value) < MIN_PIN_LENGTH));
}

static enum value_rule rule_of_name(const char *name, size_t length)
{
    for (const char *at = name; at < name + length; at++) {
        for (size_t i = 0; i < COUNT_OF(secret_stems); i++)
            if (starts_with(at, secret_stems[i]))
                return SECRETS;
        for (size_t i = 0; i < COUNT_OF(secret_endings); i++)
            if (starts_with(at, secret_endings[i]) &&
                !is_among(at[strlen(secret_endings[i])], LOWER))
                return SECRETS;
    }
    return length == 1 && is_among(*name, SECRET_LETTERS) ? SHORT_NUMBERS : NUMBERS;
}

/* The length of the name that `text` starts with; 0 if it has none. A random token can have the
 * form of a name, but mixes both cases with digits, as names don't. */
static size_t name_length(const char *text)
{
    size_t length = strspn(text, NAME_CHARACTERS);
    bool looks_random = strcspn(text, LOWER) < length && strcspn(text, UPPER) < length &&
                        strcspn(text, DIGITS) < length;
    return is_among(*text, LOWER UPPER) && length <= MAX_NAME_LENGTH && !looks_random ? length : 0;
}

/* The option has had its value, so a number that follows is under no name. */
static void end_option(enum value_rule *rule)
{
    *rule = *rule == SECRETS ? SECRETS : NO_OPTION;
}

/* Each function below returns how many bytes of an argument are kept. */

/* --NAME, --NAME=VALUE and NAME=VALUE, where `name` follows any dashes. */
static size_t keep_named(const char *argument, const char *name, enum value_rule *rule)
{
    size_t length = name_length(name);
    const char *rest = name + length;
    if (!length)
        return 0;
    *rule = rule_of_name(name, length);
    if (*rest != '=')
        return rest - argument;
    bool keeps_value = may_keep_value(rest + 1, *rule);
    end_option(rule);
    return keeps_value ? strlen(argument) : (size_t)(rest + 1 - argument);
}

/* Only the letter is a name for certain: -lr and -phunter2 have the same form. */
static size_t keep_short_option(const char *argument, enum value_rule *rule)
{
    const char *rest = argument + strlen("-x");
    bool is_word = is_among(*rest, LOWER UPPER);
    *rule = rule_of_name(argument + 1, is_word ? strlen(argument + 1) : 1);
    if (*rule == NUMBERS && is_word && is_among(argument[strlen(argument) - 1], SECRET_LETTERS))
        *rule = SHORT_NUMBERS; /* -vp is -v -p */
    bool keeps_value = may_keep_value(rest + (*rest == '='), *rule);
    if (*rest && !is_word)
        end_option(rule);
    return keeps_value ? strlen(argument) : strlen("-x");
}

/* Hydra's and make's NAME=VALUE. The padding of base64 is no such thing. */
static size_t keep_assignment(const char *argument)
{
    const char *name = argument + strspn(argument, "+"), *rest = name + name_length(name);
    bool assigns = rest[0] == '=' && rest[1] && rest[1] != '=';
    return assigns ? keep_named(argument, name, &(enum value_rule){0}) : 0;
}

/* `rule` carries over from one argument to the next, since an option may take several values. */
static size_t keep_argument(const char *argument, enum value_rule *rule)
{
    if (may_keep_value(argument, *rule))
        return strlen(argument);
    if (strcmp(argument, "--") == 0) {
        *rule = NO_OPTION;
        return strlen(argument);
    }
    if (starts_with(argument, "--"))
        return keep_named(argument, argument + strlen("--"), rule);
    bool is_short_option = argument[0] == '-' && is_among(argument[1], LOWER UPPER);
    if (is_short_option && (*rule != SECRETS || !argument[2])) /* a secret may start with a dash */
        return keep_short_option(argument, rule);
    if (*rule == NO_OPTION)
        return keep_assignment(argument);
    end_option(rule);
    return 0;
}

/* Python's own options, up to its script, -m MODULE or -c SOURCE. Returns the next index. */
static size_t keep_python_options(char *const *arguments, size_t count, size_t *kept)
{
    size_t i = 1;
    for (; i < count && arguments[i][0] == '-' && arguments[i][1]; i++) {
        const char *letter = arguments[i] + 1 + strspn(arguments[i] + 1, "-bBdEiIOPqRsSuvx");
        kept[i] = letter - arguments[i] + is_among(*letter, "cmWX");
        if (!is_among(*letter, "cmWX")) {
            i += strcmp(arguments[i], "--check-hash-based-pycs") == 0;
            continue;
        }
        i += !letter[1]; /* to the option's value */
        if (*letter == 'm' && i < count)
            kept[i] = strlen(arguments[i]);
        if (is_among(*letter, "cm"))
            return i + 1;
    }
    if (i < count)
        kept[i] = strlen(arguments[i]);
    return i + 1;
}

/* "python", "python3.13t" */
static bool is_python(const char *program)
{
    if (!starts_with(program, "python"))
        return false;
    const char *version = program + strlen("python");
    return !version[strspn(version, DIGITS ".dt")];
}

/* The program, and what it runs if it is an interpreter. Returns the next index. */
static size_t keep_program(char *const *arguments, size_t count, size_t *kept)
{
    const char *program = basename(arguments[0]);
    kept[0] = strlen(arguments[0]);
    if (is_python(program))
        return keep_python_options(arguments, count, kept);
    for (size_t i = 0; i < COUNT_OF(interpreters); i++) {
        if (strcmp(program, interpreters[i]) == 0 && count > 1 && arguments[1][0] != '-') {
            kept[1] = strlen(arguments[1]);
            return 2;
        }
    }
    return 1;
}

char **secrets_mask(char *const *arguments, size_t count)
{
    size_t *kept = calloc(count + 1, sizeof *kept);
    char **masked = kept ? calloc(count + 1, sizeof *masked) : NULL;
    size_t first_own = masked && count ? keep_program(arguments, count, kept) : 0;
    enum value_rule rule = NO_OPTION;
    for (size_t i = 0; masked && i < count; i++) {
        size_t length = i < first_own ? kept[i] : keep_argument(arguments[i], &rule);
        if (asprintf(&masked[i], "%.*s%s", (int)length, arguments[i],
                     arguments[i][length] ? SECRET_MASK : "") < 0) {
            masked[i] = NULL;
            secrets_free(masked);
            masked = NULL;
        }
    }
    free(kept);
    return masked;
}

void secrets_free(char **masked)
{
    for (char **argument = masked; argument && *argument; argument++)
        free(*argument);
    free(masked);
}

void secrets_hash_job(char *job, size_t capacity)
{
    if (strlen(job) >= MIN_HASHED_JOB_LENGTH && job[strspn(job, DIGITS ".")])
        snprintf(job, capacity, "%016" PRIx64, hash_text(HASH_SEED, job));
}
