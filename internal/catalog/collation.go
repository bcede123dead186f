package catalog

import (
	"database/sql"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"
)

const (
	sortKeysPerQuery = 250

	// The names of SQLite's collations.
	noCaseCollation, rightTrimCollation = "NOCASE", "RTRIM"
)

// collationName matches what may go into SQL: a word, or a qualified name as PostgreSQL quotes it.
var collationName = regexp.MustCompile(`^(?:\w+|(?:\w+|"(?:[^"]|"")+")\.(?:\w+|"(?:[^"]|"")+"))$`)

// Collation describes a column in which different texts can be equal.
type Collation struct {
	Name string
	// ComputeSortKeys returns a key for each text. Equal texts have equal keys.
	ComputeSortKeys func(texts []string) ([]string, error)
}

// FindCollation returns how a column compares text, or nil if only identical values are equal.
func (c Conn) FindCollation(column Column) *Collation {
	switch normalize := column.findNormalizer(); {
	case normalize != nil:
		return &Collation{Name: strings.TrimSpace(column.declared + " " + column.collation), ComputeSortKeys: func(texts []string) ([]string, error) {
			keys := make([]string, len(texts))
			for i, text := range texts {
				keys[i] = normalize(text)
			}
			return keys, nil
		}}
	case collationName.MatchString(column.collation) && column.collation != "binary" && c.SQL.SortKey != "":
		return &Collation{Name: column.collation, ComputeSortKeys: func(texts []string) ([]string, error) {
			return c.readSortKeys(column.collation, texts)
		}}
	}
	return nil
}

// IgnoresCase reports whether the column treats "a" and "A" as equal.
func (c Column) IgnoresCase() bool {
	isNondeterministic := strings.Contains(c.collation, ".") // on PostgreSQL, where that is its usual purpose
	return isNondeterministic || strings.HasSuffix(c.collation, "_ci") || c.collation == noCaseCollation || c.isCaseInsensitiveText()
}

func (c Column) isCaseInsensitiveText() bool { return strings.HasSuffix(c.declared, "citext") }

// findNormalizer returns the function that maps equal values to one, if that needs no query.
func (c Column) findNormalizer() func(string) string {
	switch {
	case c.collation == noCaseCollation:
		return foldASCII
	case c.collation == rightTrimCollation, c.collation == "" && c.IsPadded() && c.typeName != "binary":
		return func(text string) string { return strings.TrimRight(text, " ") }
	case c.IsPadded() && c.typeName == "binary":
		return func(text string) string { return strings.TrimRight(text, "\x00") }
	case c.IsUUID():
		return func(text string) string { return strings.ToLower(uuidPunctuation.Replace(text)) }
	case c.isCaseInsensitiveText():
		return strings.ToLower
	case c.isNumberType:
		return normalizeInteger
	}
	return nil
}

var uuidPunctuation = strings.NewReplacer("-", "", "{", "", "}", "")

func foldASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, text)
}

func normalizeInteger(text string) string {
	if number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
		return strconv.FormatInt(number, 10)
	}
	return text
}

func (c Conn) readSortKeys(collation string, texts []string) ([]string, error) {
	charset, _, _ := strings.Cut(collation, "_")
	keys := make([]string, 0, len(texts))
	for chunk := range slices.Chunk(texts, sortKeysPerQuery) {
		expressions, destinations := make([]clause.Expression, len(chunk)), make([]any, len(chunk))
		for i, text := range chunk {
			expressions[i] = Bind(c.SQL.SortKey, Args{
				"value": text, "trimmed": strings.TrimRightFunc(text, unicode.IsSpace),
				"charset": rawSQL(charset), "collation": rawSQL(collation),
			})
			keys = append(keys, "")
			destinations[i] = &keys[len(keys)-1]
		}
		query := clause.Expr{SQL: "SELECT ?", Vars: []any{Join(expressions, ", ")}}
		if err := c.Query(query, func(rows *sql.Rows) error { return rows.Scan(destinations...) }); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// ReadTextColumn is ReadColumn with the collation, which SQLite's catalog does not list.
func (t *Table) ReadTextColumn(f *schema.Field) (Column, error) {
	column, err := t.ReadColumn(f)
	if err != nil || t.SQL.ProbeCollation == "" || !column.isTextType {
		return column, err
	}
	_, err = t.Try(func() error {
		records, err := t.Unwrapped().records(t.SQL.ProbeCollation, Args{"column": clause.Column{Name: column.Name}, "table": target(t.stmt)})
		switch {
		case len(records) == 0:
		case records[0]["ignores_case"] == "1":
			column.collation = noCaseCollation
		case records[0]["ignores_padding"] == "1":
			column.collation = rightTrimCollation
		}
		return err
	})
	return column, err
}
