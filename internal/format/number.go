// Package format renders and parses the text of keys.
package format

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Number is the codec of a number in a text field: the text around it, and how it is written.
type Number struct {
	Before, After string
	Width         int // padded with zeros to so many digits
	Base          int // 10 or 16
	Upper         bool
}

// One verb that pads with zeros or not at all: any other could make two keys alike, or unfindable.
var formatPattern = regexp.MustCompile(`^((?:[^%]|%%)*)%(?:0([1-9]\d?))?([dxX])((?:[^%]|%%)*)$`)

// bracedPlaceholder is how other libraries write them. As plain text it would never change.
var bracedPlaceholder = regexp.MustCompile(`(?i)\{(yy|scope)[^{}]*\}`)

// ParseNumber reads the option format. The empty one is plain decimal.
func ParseNumber(format string) (*Number, error) {
	if format == "" {
		return &Number{Base: 10}, nil
	}
	parts := formatPattern.FindStringSubmatch(format)
	if parts == nil {
		return nil, fmt.Errorf("format=%s needs one %%d or %%x, with or without zeros (as in ORD-%%019d)", format)
	}
	if braced := bracedPlaceholder.FindString(format); braced != "" {
		return nil, fmt.Errorf("format has the unknown placeholder %s (write it in <>, as in <yyyy> or <scope>)", braced)
	}
	f := &Number{Before: strings.ReplaceAll(parts[1], "%%", "%"), After: strings.ReplaceAll(parts[4], "%%", "%"), Base: 16, Upper: parts[3] == "X"}
	if f.Width, _ = strconv.Atoi(parts[2]); parts[3] == "d" {
		f.Base = 10
	}
	return f, nil
}

// Render returns the text of a key.
func (f *Number) Render(key int64) string {
	digits := strconv.AppendInt(make([]byte, 0, 20), key, f.Base)
	if f.Upper {
		digits = bytes.ToUpper(digits)
	}
	return f.Before + strings.Repeat("0", max(f.Width-len(digits), 0)) + string(digits) + f.After
}

// parse returns the key that a text holds, if the text has this format.
func (f *Number) parse(text string, ignoresCase bool) (key int64, isValid bool) {
	if len(text) < len(f.Before)+len(f.After) {
		return 0, false
	}
	end := len(text) - len(f.After)
	around, expected := text[:len(f.Before)]+text[end:], f.Before+f.After
	number, err := strconv.ParseUint(text[len(f.Before):end], f.Base, 63)
	return int64(number), err == nil && (around == expected || ignoresCase && strings.EqualFold(around, expected))
}

// MaxPadded returns the largest key that fits the padding. Later keys get wider.
func (f *Number) MaxPadded() int64 {
	if f.Width == 0 {
		return math.MaxInt64
	}
	return f.findMaxWithDigits(f.Width)
}

// FindMaxForSize returns the largest key whose text has at most size characters.
func (f *Number) FindMaxForSize(size int) (int64, error) {
	digits := size - utf8.RuneCountInString(f.Before+f.After)
	if digits < max(f.Width, 1) {
		return 0, fmt.Errorf("a column of size %d cannot hold %q (widen it, or shorten the format)", size, f.Render(1))
	}
	return f.findMaxWithDigits(digits), nil
}

func (f *Number) findMaxWithDigits(digits int) int64 {
	// ParseInt returns the largest int64 for anything beyond it.
	n, _ := strconv.ParseInt(strings.Repeat(strconv.FormatInt(int64(f.Base-1), f.Base), min(digits, 20)), f.Base, 64)
	return n
}
