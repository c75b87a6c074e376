#include "text/tokenizer/alphabet.h"

#include <utf8proc.h>

// Printable Latin-1 stands for itself. The other 68 bytes take the code points from U+0100 up, in order.
static int alphabet_byte(int32_t point) {
    if (point <= 0xff)
        return (point > ' ' && point < 0x7f) || (point > 0xa0 && point != 0xad) ? point : -1;
    if (point <= 0x120)
        return point - 0x100;
    if (point <= 0x142)
        return point - 0x121 + 0x7f;
    return point == 0x143 ? 0xad : -1;
}

size_t alphabet_decode(Slice spelling, char *out) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        int32_t point = (uint8_t)spelling.data[at];
        const utf8proc_ssize_t size = point < 0x80 ? 1
                                                   : utf8proc_iterate((const uint8_t *)spelling.data + at,
                                                                      (utf8proc_ssize_t)(spelling.length - at), &point);
        const int byte = size < 0 ? -1 : alphabet_byte(point);
        if (byte < 0 || length == MAX_TOKEN_BYTES)
            return 0;
        out[length++] = (char)byte;
        at += (size_t)size;
    }
    return length;
}

void alphabet_encode(Slice bytes, Buffer *out) {
    for (size_t i = 0; i < bytes.length; i++) {
        const uint8_t byte = (uint8_t)bytes.data[i];
        int32_t point = alphabet_byte(byte) == byte ? byte : 0x100;
        while (alphabet_byte(point) != byte)
            point++;
        uint8_t encoded[4];
        buffer_append(out, encoded, (size_t)utf8proc_encode_char(point, encoded));
    }
}
