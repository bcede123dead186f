package idgen

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	defaultPrefix = "default"
	maxPrefix     = 64 // bytes
	maxShards     = 4096
	maxStart      = 1 << 62
)

// A tag is "strategy,option=value,..." taken apart.
type tag struct {
	strategy string
	options  []option
}

type option struct{ name, value string }

// parseTag reads a tag as people type it: with ";" for "," and ":" for "=" as in GORM's own tags,
// with capitals, spaces and stray separators. Values keep their case.
func parseTag(text string) (tag, error) {
	var t tag
	if !utf8.ValidString(text) {
		return t, fmt.Errorf("the tag %q is not UTF-8", text)
	}
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(",;，；", r) }) {
		o := option{name: part}
		at := strings.IndexAny(part, "=:")
		if at >= 0 {
			o = option{part[:at], unquote(strings.TrimSpace(part[at+1:]))}
		}
		o.name = strings.ToLower(strings.TrimSpace(o.name))
		switch {
		case o.name == "" && at < 0:
		case t.strategy == "" && at >= 0:
			return t, fmt.Errorf(`the tag starts with %q, not with a strategy (write it like "redis,prefix=order")`, strings.TrimSpace(part))
		case t.strategy == "":
			t.strategy = o.name
		case o.value == "":
			return t, fmt.Errorf("option %q has no value (write %s=...)", o.name, o.name)
		case strings.ContainsFunc(o.value, unicode.IsControl):
			return t, fmt.Errorf("option %q has a control character", o.name)
		case t.get(o.name) != "":
			return t, fmt.Errorf("option %q is repeated (keep one)", o.name)
		default:
			t.options = append(t.options, o)
		}
	}
	if t.strategy == "" {
		return t, errors.New(`the tag is empty (name a strategy, as in idgen:"uuid", or write "-")`)
	}
	return t, nil
}

// unquote drops the single quotes that GORM's users put around text.
func unquote(value string) string {
	for len(value) >= 2 && value[0] == '\'' && value[len(value)-1] == '\'' {
		value = strings.TrimSpace(value[1 : len(value)-1])
	}
	return value
}

// get returns the value of an option, or "".
func (t tag) get(name string) string {
	if i := slices.IndexFunc(t.options, func(o option) bool { return o.name == name }); i >= 0 {
		return t.options[i].value
	}
	return ""
}

// A reader takes the options out of a tag. Reading an option is what declares it: finish refuses
// all that were not read.
type reader struct {
	tag
	known []string
	err   error
}

// text returns the value of an option, or "".
func (r *reader) text(name string) string {
	r.known = append(r.known, name)
	return r.get(name)
}

// number returns an option that lies between 1 and most, or zero if the tag does not have it.
func (r *reader) number(name string, most int64) int64 {
	text := r.text(name)
	if text == "" {
		return 0
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil || n < 1 || n > most {
		r.err = cmp.Or(r.err, fmt.Errorf("%s=%s is not a whole number from 1 to %d", name, text, most))
		return 0
	}
	return n
}

// finish returns the first mistake in the tag.
func (r *reader) finish() error {
	for _, o := range r.options {
		if !slices.Contains(r.known, o.name) {
			return fmt.Errorf("unknown option %q (%s takes %s)", o.name, r.strategy, cmp.Or(strings.Join(r.known, ", "), "none"))
		}
	}
	return r.err
}

// prefix returns the name of the tag's sequence.
func (t tag) prefix() (string, error) {
	switch prefix := t.get("prefix"); {
	case prefix == "":
		return defaultPrefix, nil
	case len(prefix) > maxPrefix:
		return "", fmt.Errorf("the prefix has %d bytes (the most is %d)", len(prefix), maxPrefix)
	case strings.Contains(prefix, "="):
		return "", fmt.Errorf("the prefix %q has an equals sign (put a comma between options)", prefix)
	default:
		return prefix, nil
	}
}

// sameTag reports whether two tags mean the same.
func sameTag(a, b string) bool {
	x, errX := parseTag(a)
	y, errY := parseTag(b)
	differs := func(o option) bool { return y.get(o.name) != o.value }
	return errX == nil && errY == nil && x.strategy == y.strategy && len(x.options) == len(y.options) && !slices.ContainsFunc(x.options, differs)
}
