#include "text/grammar/formats.h"

#include "base/sizes.h"

// RFC 3339, without the year 0 and leap seconds, which most parsers refuse.
#define YEAR "(?:[1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURS "(?:0[48]|[2468][048]|[13579][26])"
#define MONTH_DAY "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
#define DATE "(?:" YEAR "-" MONTH_DAY "|(?:\\d\\d" FOURS "|" FOURS "00)-02-29)"
#define HOUR_MINUTE "(?:[01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(?:\\.\\d{1,9})?(?:Z|[+-]" HOUR_MINUTE ")"
#define COUNT "\\d{1,9}"
#define SECONDS COUNT "S"
#define MINUTES COUNT "M(?:" SECONDS ")?"
#define HOURS "T(?:" COUNT "H(?:" MINUTES ")?|" MINUTES "|" SECONDS ")"
#define MONTHS COUNT "M(?:" COUNT "D)?"
#define DURATION "P(?:(?:" COUNT "Y(?:" MONTHS ")?|" MONTHS "|" COUNT "D)(?:" HOURS ")?|" HOURS "|" COUNT "W)"

// RFC 1123 and RFC 5321.
#define LABEL "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"

// RFC 3986. In an IPv6 address, "::" stands for at least one of the eight groups.
#define OCTET "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(?:\\." OCTET "){3}"
#define HEX "[0-9A-Fa-f]"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(?:" GROUP "(?::" GROUP "){0," #most "})?"
#define GAP_AFTER(count, most) "(?:" GROUP ":){" #count "}:" GROUPS(most)
// clang-format off
#define IPV6 \
    "(?:" GROUP "(?::" GROUP "){7}|::" GROUPS(6) "|" GROUP "::" GROUPS(5) "|" GAP_AFTER(2, 4) "|" GAP_AFTER(3, 3) "|" \
    GAP_AFTER(4, 2) "|" GAP_AFTER(5, 1) "|" GAP_AFTER(6, 0) "|(?:" GROUP ":){7}:|::ffff:" IPV4 ")"
// clang-format on
#define URI_CHAR(others) "(?:[\\w.~!$&'()*+,;=" others "-]|%" HEX HEX ")"
#define AUTHORITY "//(?:" URI_CHAR(":") "*@)?" URI_CHAR("") "*(?::\\d{0,5})?(?:/" URI_CHAR(":@/") "*)?"
#define QUERY_AND_FRAGMENT "(?:\\?" URI_CHAR(":@/?") "*)?(?:#" URI_CHAR(":@/?") "*)?"
#define URI "[A-Za-z][A-Za-z0-9+.-]*:(?:" AUTHORITY "|/?(?:" URI_CHAR(":@") URI_CHAR(":@/") "*)?)" QUERY_AND_FRAGMENT

static const StringFormat FORMATS[] = {
    {"date", "^" DATE "$", 0},
    {"time", "^" TIME "$", 0},
    {"date-time", "^" DATE "T" TIME "$", 0},
    {"duration", "^" DURATION "$", 0},
    {"email", "^" ATOM "(?:\\." ATOM ")*@" LABEL "(?:\\." LABEL ")+$", 254},
    {"hostname", "^" LABEL "(?:\\." LABEL ")*$", 253},
    {"ipv4", "^" IPV4 "$", 0},
    {"ipv6", "^" IPV6 "$", 0},
    {"uuid", "^" HEX "{8}(?:-" HEX "{4}){3}-" HEX "{12}$", 0},
    {"uri", "^" URI "$", 0},
};

const StringFormat *string_format(Slice name) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (slice_equals(name, FORMATS[i].name))
            return &FORMATS[i];
    return NULL;
}
