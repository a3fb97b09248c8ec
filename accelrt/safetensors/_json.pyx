"""Walk through JSON as strictly as the format's own parser does.

Python's JSON libraries recurse on the C stack, or build every value before any can be checked. This does neither, so a
hostile header costs its own size and no more.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport UINT64_MAX
from libc.string cimport strlen, strncmp

from json import loads
from math import isinf

from accelrt.errors import FormatError

cdef enum:
    LOOK_AHEAD = 1 << 16   # for a fault of syntax in a value that is refused anyway
    FINITE_DIGITS = 300    # a number with no exponent and no more than these cannot overflow


cdef inline bint is_digit(char letter) noexcept:
    return b"0" <= letter <= b"9"


cdef Scanner scan(bytearray source, str subject, bint takes_nan):
    cdef Scanner scanner = Scanner.__new__(Scanner)
    scanner.source, scanner.subject, scanner.takes_nan = source, subject, takes_nan
    scanner.start = scanner.at = <char*>source
    scanner.end = scanner.start + len(source)
    return scanner


@cython.final
cdef class Scanner:
    cdef int fail(self, str expected) except -1:
        raise FormatError(f"{self.subject} is not valid JSON ({expected} was expected at byte {self.at - self.start})")

    cdef int refuse(self, str cause) except -1:
        """The next value is of the wrong kind. If it is not JSON at all, that is the cause."""
        self.skip_until(self.at + min(self.end - self.at, <Py_ssize_t>LOOK_AHEAD))
        raise FormatError(cause)

    cdef char peek(self) noexcept:
        """The first byte of the next token."""
        while self.at[0] in b" \n\r\t":
            self.at += 1
        return self.at[0]

    cdef bint enter(self) except -1:
        """Go into the array or object that peek has shown. False if it is empty, and so is passed."""
        if self.depth == NESTING_LIMIT:
            raise FormatError(f"{self.subject} is nested past the limit of {<int>NESTING_LIMIT} levels")
        self.closers[self.depth] = b"]" if self.at[0] == b"[" else b"}"
        self.at += 1
        if self.peek() == self.closers[self.depth]:
            self.at += 1
            return False
        self.depth += 1
        return True

    cdef bint has_more(self) except -1:
        """Pass the comma after an element, or else leave its array or object."""
        cdef char mark = self.peek()
        if mark != b"," and mark != self.closers[self.depth - 1]:
            self.fail(f"a comma or {chr(self.closers[self.depth - 1])}")
        self.at += 1
        self.depth -= mark != b","
        return mark == b","

    cdef str key(self):
        if self.peek() != b'"':
            self.fail("a name")
        cdef str name = self.text()
        if self.peek() != b":":
            self.fail("a colon")
        self.at += 1
        return name

    cdef str text(self):
        """The string that peek has shown."""
        cdef const char* first = self.at
        cdef bint escaped = False
        self.at += 1
        while self.at[0] != b'"':
            if self.at[0] == b"\\":
                escaped, self.at = True, self.at + 1
            if <unsigned char>self.at[0] < 0x20:
                self.fail("the end of a string")
            self.at += 1
        self.at += 1
        try:
            if not escaped:
                return PyUnicode_DecodeUTF8(first + 1, self.at - first - 2, NULL)
            value = loads(PyUnicode_DecodeUTF8(first, self.at - first, NULL))
            value.encode()  # fails on half of a surrogate pair
            return value
        except UnicodeError as error:
            raise FormatError(f"{self.subject} is not valid UTF-8 ({error.reason})") from None
        except ValueError:
            self.at = first
        self.fail("a string with valid escapes")

    cdef bint word(self, const char* word) noexcept:
        """Pass it, if it comes next."""
        cdef bint found = self.peek() == word[0] and strncmp(self.at, word, strlen(word)) == 0
        self.at += strlen(word) if found else 0
        return found

    cdef bint size(self, uint64_t* value) noexcept:
        """Pass the next value, if it is a whole number that fits 64 bits with no sign."""
        if not is_digit(self.peek()) or (self.at[0] == b"0" and is_digit(self.at[1])):
            return False
        cdef const char* letter = self.at
        cdef uint64_t digit
        value[0] = 0
        while is_digit(letter[0]):
            digit = letter[0] - ord("0")
            if value[0] > (UINT64_MAX - digit) // 10:
                return False
            value[0], letter = value[0] * 10 + digit, letter + 1
        if letter[0] in b".eE":
            return False
        self.at = letter
        return True

    cdef int skip_digits(self) except -1:
        if not is_digit(self.at[0]):
            self.fail("a value")
        while is_digit(self.at[0]):
            self.at += 1
        return 0

    cdef int skip_number(self) except -1:
        cdef const char* first = self.at
        cdef bint has_exponent
        self.at += self.at[0] == b"-"
        if self.at[0] == b"0":
            self.at += 1
        else:
            self.skip_digits()
        if self.at[0] == b".":
            self.at += 1
            self.skip_digits()
        has_exponent = self.at[0] in b"eE"
        if has_exponent:
            self.at += 2 if self.at[1] in b"+-" else 1
            self.skip_digits()
        if (has_exponent or self.at - first > FINITE_DIGITS) and not self.takes_nan:
            if isinf(float(first[:self.at - first])):
                self.at = first
                self.fail("a number that a float can hold")
        return 0

    cdef int skip_until(self, const char* limit) except -1:
        """Check and pass one value, or as much of it as lies before `limit`."""
        cdef int outside = self.depth
        cdef bint entered
        while self.at <= limit:
            entered = False
            if self.peek() in b"[{":
                entered = self.enter()
            elif self.at[0] == b'"':
                self.text()
            elif not (self.word("null") or self.word("true") or self.word("false")):
                if not (self.takes_nan and (self.word("NaN") or self.word("Infinity") or self.word("-Infinity"))):
                    self.skip_number()
            while not entered and self.depth > outside and not self.has_more():
                pass
            if self.depth == outside:
                break
            if self.closers[self.depth - 1] == b"}":
                self.key()
        return 0

    cdef int skip(self) except -1:
        return self.skip_until(self.end)

    cdef int finish(self) except -1:
        self.peek()
        return self.fail("the end") if self.at != self.end else 0


cdef object texts_at(Scanner scanner):
    """A string, or an object of strings. Anything else is None."""
    cdef dict texts = {}
    cdef bint complete = True
    if scanner.peek() == b'"':
        return scanner.text()
    if scanner.peek() != b"{":
        scanner.skip()
        return None
    cdef bint more = scanner.enter()
    while more:
        name = scanner.key()
        if scanner.peek() == b'"':
            texts[name] = scanner.text()
        else:
            complete = False
            scanner.skip()
        more = scanner.has_more()
    return texts if complete else None


def member(bytearray source, str name):
    """The string, or the object of strings, that a JSON object has under that name; or None."""
    cdef Scanner scanner = scan(source, "it", True)
    found = None
    if scanner.peek() != b"{":
        scanner.refuse(f"it is not a JSON object, and so has no {name}")
    cdef bint more = scanner.enter()
    while more:
        if scanner.key() == name:
            found = texts_at(scanner)
        else:
            scanner.skip()
        more = scanner.has_more()
    scanner.finish()
    return found
