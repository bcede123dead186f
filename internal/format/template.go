package format

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Date has a year, a month and a day. Where it stands for a period, the parts that do not count are zero.
type Date [3]int

// The parts of a date.
const (
	Year = iota
	Month
	Day
)

// DateParts says which parts of a date count.
type DateParts [3]bool

// Template is a Number whose text has placeholders: <scope>, and dates such as <yyyy-MM>.
type Template struct {
	Digits        Number // without text around it
	before, after []piece
	Printed       DateParts
	HasScope      bool
	hasShortYear  bool // only as yy
	hasNextYear   bool
}

// A piece is text, the scope, or one part of a date.
type piece struct {
	text                 string
	isScope, isComposite bool
	part, width          int // width is zero unless it is a part of a date
	offset               int // is added to the year
}

var (
	placeholder = regexp.MustCompile(`<[^<>]*>|[^<]+|<`)
	datePiece   = regexp.MustCompile(`yyyy\+1|yy\+1|yyyy|yy|MM|dd|[-:/._ ]|.`)
	datePieces  = map[string]piece{
		"yyyy": {part: Year, width: 4}, "yy": {part: Year, width: 2}, "MM": {part: Month, width: 2}, "dd": {part: Day, width: 2},
		"yyyy+1": {part: Year, width: 4, offset: 1}, "yy+1": {part: Year, width: 2, offset: 1},
	}
)

// HasPlaceholder reports whether a format has something in <>.
func HasPlaceholder(format string) bool {
	f, err := ParseNumber(format)
	isPlaceholder := regexp.MustCompile(`<[^<>]*>`).MatchString
	return err == nil && (isPlaceholder(f.Before) || isPlaceholder(f.After))
}

func newTemplate(f *Number) (t *Template, err error) {
	t = &Template{Digits: Number{Width: f.Width, Base: f.Base, Upper: f.Upper}}
	if t.before, err = t.cut(f.Before); err == nil {
		t.after, err = t.cut(f.After)
	}
	t.hasShortYear = t.Printed[Year] && !strings.Contains(f.Before+f.After, "yyyy")
	return t, err
}

func (t *Template) cut(text string) (pieces []piece, _ error) {
	for _, token := range placeholder.FindAllString(text, -1) {
		switch {
		case token[0] != '<' || token == "<":
			pieces = append(pieces, piece{text: token})
		case strings.EqualFold(token, "<scope>"):
			pieces, t.HasScope = append(pieces, piece{isScope: true}), true
		default:
			inside := datePiece.FindAllString(token[1:len(token)-1], -1)
			var hasDate bool
			for _, name := range inside {
				p, isDate := datePieces[name]
				if isDate {
					t.Printed[p.part], hasDate = true, true
					t.hasNextYear = t.hasNextYear || p.offset > 0
				} else if p.text = name; strings.Trim(name, "-:/._ ") != "" {
					hasDate = false
					break
				}
				pieces = append(pieces, p)
			}
			if !hasDate {
				return nil, fmt.Errorf("format has the unknown placeholder %s (use <scope>, or yyyy, yy, MM and dd as in <yyyy-MM>)", token)
			}
		}
	}
	return pieces, nil
}

// Expand returns the codec of the numbers of one scope and date.
func (t *Template) Expand(scope string, d Date) *Number {
	f := t.Digits
	f.Before, f.After = render(t.before, scope, d), render(t.after, scope, d)
	return &f
}

func render(pieces []piece, scope string, d Date) string {
	var text strings.Builder
	for _, p := range pieces {
		switch {
		case p.isScope && p.isComposite:
			text.WriteString(strings.Join(splitScope(scope), "-"))
		case p.isScope:
			text.WriteString(scope)
		case p.width > 0:
			padded := "000" + strconv.Itoa(d[p.part]+p.offset)
			text.WriteString(padded[len(padded)-p.width:])
		default:
			text.WriteString(p.text)
		}
	}
	return text.String()
}

// parse returns the number and the printed date in a text of a scope.
func (t *Template) parse(text, scope string, ignoresCase bool) (n int64, d Date, ok bool) {
	after := len(text) - len(render(t.after, scope, d))
	readDate(t.before, text, scope, &d)
	readDate(t.after, text[max(after, 0):], scope, &d)
	n, ok = t.Expand(scope, d).parse(text, ignoresCase) // which compares all the text around the number
	return n, d, ok
}

func readDate(pieces []piece, text, scope string, d *Date) {
	for _, p := range pieces {
		length := min(len(render([]piece{p}, scope, *d)), len(text))
		if n, err := strconv.Atoi(text[:length]); p.width > 0 && err == nil && d[p.part] < 100 {
			d[p.part] = n - p.offset
			if d[p.part] < 0 { // <yy+1> prints the year 99 as 00
				d[p.part] += 100
			}
		}
		text = text[length:]
	}
}

// BuildPattern returns an SQL pattern, with ! as its escape, that all texts of a period match.
func (t *Template) BuildPattern(period Date) string {
	pattern := func(pieces []piece) (text string) {
		for _, p := range pieces {
			if p.isScope || p.width > 0 && period[p.part] == 0 {
				text += "%"
			} else {
				text += EscapeLike(render([]piece{p}, "", period))
			}
		}
		return text
	}
	return pattern(t.before) + "%" + pattern(t.after)
}

// DelimitsScope reports whether a character that is no digit stands between the scope and the number.
// Without one, scope 1 with number 1001 reads like scope 11 with number 001.
func (t *Template) DelimitsScope() bool {
	const scopeMark, numberMark = "\x00", "\x01"
	digits := "[0-9]*"
	if t.Digits.Base == 16 {
		digits = "[0-9a-fA-F]*"
	}
	f := t.Expand(scopeMark, Date{})
	adjacent := regexp.MustCompile(scopeMark + digits + numberMark + "|" + numberMark + digits + scopeMark)
	return !adjacent.MatchString(f.Before + numberMark + f.After)
}

// EscapeLike makes text match only itself in a LIKE pattern with ! as its escape.
var EscapeLike = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_").Replace
