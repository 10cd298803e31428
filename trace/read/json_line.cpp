#include "trace/read/json_line.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

namespace
{

/* RapidJSON's own conversion of numbers is neither exact nor safe from overflow. */
constexpr unsigned PARSE_FLAGS =
    rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag;

/* A container's `span` is the index of the one around it, until it is closed. */
struct flattener : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, flattener> {
    value *values = nullptr;
    uint32_t count = 0, innermost = 0, depth = 0;

    value &add(value_type type, uint32_t size = 0)
    {
        value &added = values[count++];
        added = {type, size, 1, {0}};
        return added;
    }

    bool open(value_type type)
    {
        add(type).span = innermost;
        innermost = count - 1;
        return ++depth <= MAX_JSON_DEPTH;
    }

    bool close(uint32_t size)
    {
        value &container = values[innermost];
        uint32_t span = count - innermost;
        innermost = container.span;
        container.span = span;
        container.size = size;
        depth--;
        return true;
    }

    bool Null()
    {
        add(VALUE_NULL);
        return true;
    }
    bool Bool(bool truth)
    {
        add(VALUE_BOOLEAN).integer = truth;
        return true;
    }

    bool RawNumber(const char *text, uint32_t size, bool /*copy*/)
    {
        value &number = add(VALUE_INTEGER);
        std::from_chars_result end = std::from_chars(text, text + size, number.integer);
        if (end.ec != std::errc() || end.ptr != text + size) {
            number.type = VALUE_REAL;
            number.real = strtod(text, nullptr);
        }
        return true;
    }

    bool String(const char *text, uint32_t size, bool /*copy*/)
    {
        add(VALUE_TEXT, size).text = text;
        return true;
    }

    bool StartObject()
    {
        return open(VALUE_OBJECT);
    }
    bool EndObject(uint32_t members)
    {
        return close(members);
    }
    bool StartArray()
    {
        return open(VALUE_LIST);
    }
    bool EndArray(uint32_t items)
    {
        return close(items);
    }
};

bool has_escapes_or_non_ascii(const char *text, size_t size)
{
    unsigned char bits = 0;
    for (size_t i = 0; i < size; i++)
        bits |= static_cast<unsigned char>(text[i]) | (text[i] == '\\' ? 0x80 : 0);
    return bits & 0x80;
}

bool has_nul_in_text(const flattener &parsed)
{
    for (const value *each = parsed.values; each < parsed.values + parsed.count; each++)
        if (each->type == VALUE_TEXT && strlen(each->text) != each->size)
            return true;
    return false;
}

} // namespace

/* Inlining all of the parser keeps its position in a register. */
__attribute__((flatten)) bool json_parse_line(char *text, size_t size, value *values,
                                              json_failure *failure)
{
    /* Checking the encoding doubles the time, and plain ASCII is always valid. */
    bool needs_check = has_escapes_or_non_ascii(text, size);
    rapidjson::InsituStringStream stream(text);
    rapidjson::Reader reader;
    flattener parsed;
    parsed.values = values;
    rapidjson::ParseResult result =
        needs_check
            ? reader.Parse<PARSE_FLAGS | rapidjson::kParseValidateEncodingFlag>(stream, parsed)
            : reader.Parse<PARSE_FLAGS>(stream, parsed);
    if (result.IsError())
        *failure = {parsed.depth > MAX_JSON_DEPTH ? nullptr : GetParseError_En(result.Code()),
                    result.Offset() + 1};
    else if (stream.Tell() != size || (needs_check && has_nul_in_text(parsed)))
        *failure = {"It has a NUL character.", stream.Tell() + 1};
    else
        return true;
    return false;
}
