package dialect

import (
	"database/sql/driver"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Args gives the values of a statement's {named} parameters. Each is an int64, a string, Raw, a List or a Case.
type Args map[string]driver.Value

// Raw is SQL, such as a quoted name, that goes into a statement as it is.
type Raw string

// List is values with commas between them. A List inside another stands in parentheses.
type List []driver.Value

// Case is the element of Values whose index is that of Column's value in Keys.
type Case struct {
	Column       Raw
	Keys, Values List
}

// MergeArgs returns the arguments of one statement for several rows. rows[i] holds the arguments of the
// row in which column equals keys[i]. A parameter whose value differs between rows becomes a Case.
func MergeArgs(column Raw, keys List, rows []Args) Args {
	merged := maps.Clone(rows[0])
	for name, first := range merged {
		if !slices.ContainsFunc(rows, func(row Args) bool { return row[name] != first }) {
			continue
		}
		values := make(List, len(rows))
		for i, row := range rows {
			values[i] = row[name]
		}
		merged[name] = Case{Column: column, Keys: keys, Values: values}
	}
	return merged
}

// Bind returns a statement and its arguments as the driver takes them.
func (d *Dialect) Bind(statement string, args Args) (string, []any) {
	return (&binder{Dialect: d, inline: d.PreparesEachTime}).bind(statement, args)
}

// BindPrepared is Bind for a statement that stays prepared. Its text is the same for all values.
func (d *Dialect) BindPrepared(statement string, args Args) (string, []any) {
	return (&binder{Dialect: d, values: make([]any, 0, strings.Count(statement, "{"))}).bind(statement, args)
}

// A binder builds one statement.
type binder struct {
	*Dialect
	inline bool // values go into the text
	query  []byte
	values []any
}

func (b *binder) bind(statement string, args Args) (string, []any) {
	b.query = make([]byte, 0, len(statement)+256)
	for {
		before, rest, found := strings.Cut(statement, "{")
		b.write(before)
		if !found {
			return string(b.query), b.values
		}
		var name string
		name, statement, _ = strings.Cut(rest, "}")
		b.writeValue(args[name])
	}
}

func (b *binder) write(text string) { b.query = append(b.query, text...) }

func (b *binder) writeValue(value driver.Value) {
	switch value := value.(type) {
	case Raw:
		b.write(string(value))
		return
	case List:
		b.writeList(value)
		return
	case Case:
		b.writeCase(value)
		return
	}
	number, isNumber := value.(int64)
	text, isText := value.(string)
	switch {
	case b.inline && isNumber:
		b.query = strconv.AppendInt(b.query, number, 10)
	case b.inline && isText: // in hex, which cannot be SQL
		b.query = append(hex.AppendEncode(append(b.query, "_utf8mb4 X'"...), []byte(text)), '\'')
	default:
		b.values = append(b.values, value)
		b.writePlaceholder(isNumber)
	}
}

func (b *binder) writePlaceholder(isNumber bool) {
	switch {
	case b.Dialect == Postgres:
		b.query = strconv.AppendInt(append(b.query, '$'), int64(len(b.values)), 10)
		if isNumber {
			b.write("::bigint") // or it would have to fit the column beside it
		}
	case b.Dialect == MySQL && isNumber:
		b.write("CAST(? AS SIGNED)") // or it may count as a DOUBLE
	default:
		b.write("?")
	}
}

func (b *binder) writeCase(choice Case) {
	b.write("CASE " + string(choice.Column))
	for i, key := range choice.Keys {
		b.write(" WHEN ")
		b.writeValue(key)
		b.write(" THEN ")
		b.writeValue(choice.Values[i])
	}
	b.write(" END")
}

func (b *binder) writeList(list List) {
	for i, value := range list {
		if i > 0 {
			b.write(", ")
		}
		if row, isRow := value.(List); isRow {
			b.write("(")
			b.writeList(row)
			b.write(")")
		} else {
			b.writeValue(value)
		}
	}
}

// QuoteTable quotes a table's name, which may start with a schema and a dot.
func (d *Dialect) QuoteTable(name string) Raw {
	if schema, table, found := strings.Cut(name, "."); found {
		return Raw(d.Quote(schema) + "." + d.Quote(table))
	}
	return Raw(d.Quote(name))
}
