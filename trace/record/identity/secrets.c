#include "trace/record/identity/secrets.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"

/* Only the end of a name counts: --hf-token holds a secret, --tokenizer and --max-tokens don't. */
static const char *const secret_endings[] = {
    "token", "password", "passwd",      "passphrase", "pwd",           "secret",
    "key",   "keys",     "credentials", "credential", "authorization", "auth",
};

#define QUOTES "\"'"
#define BLANKS " \t\n"
#define WORD_BREAKS BLANKS "&,;?{}" /* of shell commands, URL queries and JSON */

static bool is_among(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static bool ends_in_secret_name(const char *start, const char *end)
{
    end -= end > start && is_among(end[-1], QUOTES);
    for (size_t i = 0; i < COUNT_OF(secret_endings); i++) {
        size_t length = strlen(secret_endings[i]);
        if ((size_t)(end - start) >= length &&
            !strncasecmp(end - length, secret_endings[i], length))
            return true;
    }
    return false;
}

static bool is_secret_flag(const char *start, const char *end)
{
    return *start == '-' && !memchr(start, '=', end - start) && ends_in_secret_name(start, end);
}

/* Where the user and password of a URL begin, if `at` is its "://" and it has any. */
static const char *url_credentials(const char *at, const char **end)
{
    if (strncmp(at, "://", strlen("://")) != 0)
        return NULL;
    const char *host = at + strlen("://");
    *end = memrchr(host, '@', strcspn(host, "/" BLANKS));
    return *end ? host : NULL;
}

/* The first secret within one argument: NAME=VALUE, "NAME": VALUE, a URL's password, or a flag and
 * its value in a shell command. A value's end can't be known, so the rest of the argument goes. */
static const char *find_secret(const char *text, const char **end)
{
    const char *word = text;
    for (const char *at = text; *at; at++) {
        const char *credentials = url_credentials(at, end);
        if (credentials)
            return credentials;
        if ((is_among(*at, "=:") && ends_in_secret_name(word, at)) ||
            (is_among(*at, BLANKS) && is_secret_flag(word, at))) {
            *end = at + strlen(at);
            return at + 1;
        }
        if (is_among(*at, WORD_BREAKS))
            word = at + 1;
    }
    return NULL;
}

static char *mask_within(const char *text)
{
    /* The worst growth is from "://@" to the same with a mask in it. */
    char *masked = malloc(2 * strlen(text) + sizeof SECRET_MASK), *out = masked;
    if (!masked)
        return NULL;
    for (const char *secret, *end; (secret = find_secret(text, &end)); text = end)
        out = stpcpy(mempcpy(out, text, secret - text), SECRET_MASK);
    stpcpy(out, text);
    return masked;
}

char **secrets_mask(char *const *arguments, size_t count)
{
    char **masked = calloc(count + 1, sizeof *masked);
    bool in_secret = false; /* a flag may take several values, as in --api-key A B */
    for (size_t i = 0; masked && i < count; i++) {
        const char *argument = arguments[i];
        bool is_value = in_secret && strncmp(argument, "--", 2) != 0;
        masked[i] = is_value ? strdup(SECRET_MASK) : mask_within(argument);
        if (!masked[i]) {
            secrets_free(masked);
            return NULL;
        }
        in_secret = is_value || is_secret_flag(argument, argument + strlen(argument));
    }
    return masked;
}

void secrets_free(char **masked)
{
    for (char **argument = masked; argument && *argument; argument++)
        free(*argument);
    free(masked);
}
