package maxkey

import (
	"cmp"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
)

const (
	tablesPerQuery = 64
	int64Digits    = 19
)

// aggregate has the database find the largest key of a field with one counter and no placeholder.
func (t Tables) aggregate(depth Depth) (int64, error) {
	number, limit := *t.column.Scheme.Expand("", format.Date{}), t.column.GetLimit(Key{})
	number.Before, number.After = t.column.getQuote()+number.Before, number.After+t.column.getQuote()
	var numberQueries, textQueries []clause.Expression
	for _, s := range t.siblings {
		switch column := s.Columns[t.column.Field]; {
		case column.HoldsNumbers(t.column.HoldsText):
			args := catalog.Args{"max": catalog.Literal(limit)}
			numberQueries = append(numberQueries, t.bindSource(s, t.conn.SQL.LargestNumber, args, depth == Sample && !column.LeadsIndex))
		case column.HoldsText(t.column.HoldsText):
			args := describeText(number, limit)
			args["like"] = t.conn.GetLikeOperator(column)
			textQueries = append(textQueries, t.bindSource(s, t.conn.SQL.LargestDigits, args, depth == Sample))
		}
	}
	maxNumber, numberErr := t.queryMax(numberQueries, 10)
	maxText, textErr := t.queryMax(textQueries, number.Base)
	if maxText > limit { // standard SQL does not leave those out
		maxText = 0
	}
	return max(maxNumber, maxText), cmp.Or(numberErr, textErr)
}

// bindSource points a query at a table, or at a sample of it.
func (t Tables) bindSource(s catalog.Sibling, query string, args catalog.Args, isSampled bool) clause.Expression {
	column := s.Columns[t.column.Field]
	args["column"], args["table"], args["rows"] = clause.Column{Name: column.Name}, s.Quoted, catalog.Literal(sampleRowCount)
	switch {
	case !isSampled || t.conn.Dialect == nil:
		args["source"] = s.Quoted
	case column.LeadsIndex:
		args["source"] = catalog.Bind(t.conn.SQL.LastRows, args)
	default:
		args["source"] = catalog.Bind(t.conn.SQL.AnyRows, args)
	}
	return catalog.Bind(query, args)
}

// describeText describes a format to SQL, which cuts out the digits and pads them to one width.
func describeText(number format.Number, limit int64) catalog.Args {
	digits, aboveDigits := "0-9", "a"
	if number.Base == 16 {
		digits, aboveDigits = "0-9a-f", "g"
	}
	width := max(number.Width, int64Digits)
	before, after := format.EscapeLike(number.Before), format.EscapeLike(number.After)
	return catalog.Args{
		"low":       number.Before + "0",
		"high":      number.Before + aboveDigits,
		"pattern":   before + "_%" + after,
		"padded":    before + strings.Repeat("_", number.Width) + after,
		"padding":   catalog.Literal(number.Width),
		"first":     catalog.Literal(utf8.RuneCountInString(number.Before) + 1),
		"around":    catalog.Literal(utf8.RuneCountInString(number.Before + number.After)),
		"width":     catalog.Literal(width),
		"zeros":     strings.Repeat("0", width),
		"number":    fmt.Sprintf("^[%s]{1,%d}$", digits, width),
		"notNumber": fmt.Sprintf("*[^%s]*", digits),
		"maxDigits": (&format.Number{Width: width, Base: number.Base}).Render(limit),
	}
}

// queryMax runs queries that each give one number or NULL.
func (t Tables) queryMax(queries []clause.Expression, base int) (maxKey int64, err error) {
	for chunk := range slices.Chunk(queries, tablesPerQuery) {
		err = cmp.Or(err, t.conn.Query(catalog.Join(chunk, " UNION ALL "), func(rows *sql.Rows) error {
			var text sql.NullString
			err := rows.Scan(&text)
			maxKey = max(maxKey, parseNumber(text.String, base))
			return err
		}))
	}
	return maxKey, err
}

func parseNumber(text string, base int) int64 {
	if key, err := strconv.ParseInt(text, base, 64); err == nil {
		return key
	}
	decimal, _ := strconv.ParseFloat(text, 64) // such as 12.00, and zero for NULL
	return int64(decimal)
}
