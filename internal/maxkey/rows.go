package maxkey

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/format"
)

const (
	// maxPatterns keeps a query short when a statement has rows of many days.
	maxPatterns = 32
	// aliasedScopesPerQuery limits the CASE that compares each row with each scope.
	aliasedScopesPerQuery = 500
)

// Search asks for the rows of some counters. Its conditions only narrow the read: a row's period is
// decided here, whatever the database's time zone.
type Search struct {
	Keys []Key
	// Numbers, unless empty, are the only values to read.
	Numbers []driver.Value
	// ExtraFields are read into Row.Extra.
	ExtraFields []*schema.Field
	Depth       Depth

	maxNumber int64 // if not zero, only the largest number up to it is needed of each scope
}

// Row is one stored row.
type Row struct {
	Key
	StoredScope string
	Number      int64
	IsValid     bool // the value is in the field's format
	Extra       []driver.Value
}

// ReadRows calls visit for each row that a search finds. It reads all tables, and returns the first error.
func (t Tables) ReadRows(search Search, visit func(Row)) (err error) {
	keysByScope, chunkSize := map[string]Key{}, catalog.ListSize
	for _, key := range search.Keys {
		keysByScope[key.Scope] = key
		if key.HasAliases {
			chunkSize = aliasedScopesPerQuery
		}
	}
	numberChunks := slices.Collect(slices.Chunk(search.Numbers, catalog.ListSize))
	if len(numberChunks) == 0 {
		numberChunks = append(numberChunks, nil)
	}
	for _, s := range t.siblings {
		keys := slices.DeleteFunc(slices.Collect(maps.Values(keysByScope)), func(key Key) bool {
			schemaName, _ := t.column.Scope.Split(key.Scope)
			return t.column.Scope.HasSchema && schemaName != s.Name.Schema
		})
		for _, search.Numbers = range numberChunks {
			conditions := t.buildConditions(s.Columns[t.column.Field], search) // once, since it visits every key
			for scopes := range slices.Chunk(keys, chunkSize) {
				err = cmp.Or(err, t.readChunk(s, search, conditions, scopes, visit))
			}
		}
	}
	return err
}

// readChunk reads one table. scopes has one key for each scope.
func (t Tables) readChunk(s catalog.Sibling, search Search, conditions []clause.Expression, scopes []Key, visit func(Row)) error {
	column, stored := t.column, s.Columns[t.column.Field]
	hasAliases := slices.ContainsFunc(scopes, func(key Key) bool { return key.HasAliases })
	fields := append(column.listFields(), search.ExtraFields...)
	selected := []any{catalog.Literal(-1)}
	for _, f := range fields {
		selected = append(selected, clause.Column{Name: f.DBName})
	}
	if len(column.Scope.Fields) > 0 {
		lists := t.buildScopeLists(s, scopes)
		conditions = slices.Clip(conditions)
		for _, list := range lists {
			conditions = append(conditions, list)
		}
		if hasAliases {
			selected[0] = buildScopeIndex(lists)
		}
	}
	args := catalog.Args{"table": s.Quoted, "condition": catalog.Join(conditions, " AND ")}
	if search.Depth == Sample && !t.isIndexed(s) {
		args["table"] = gorm.Expr("(SELECT ? FROM ? LIMIT ?) AS sampled", catalog.Join(selected[1:], ", "), s.Quoted, catalog.Literal(sampleRowCount))
	}
	if search.maxNumber > 0 && len(column.Scope.Fields) == 1 && len(fields) == 2 && !hasAliases && stored.HoldsNumbers(column.HoldsText) {
		args["condition"] = gorm.Expr("? AND ? <= ? GROUP BY ?", args["condition"], selected[1], catalog.Literal(search.maxNumber), selected[2])
		selected[1] = gorm.Expr("MAX(?)", selected[1])
	}
	args["columns"] = catalog.Join(selected, ", ")

	keysByScope := make(map[string]Key, len(scopes))
	for _, key := range scopes {
		keysByScope[key.Scope] = key
	}
	run := func(lookup string) error {
		return t.conn.Query(catalog.Bind(lookup, args), func(rows *sql.Rows) error {
			values, err := scanValues(rows, column, fields, s.Name.Schema)
			if err == nil {
				visit(t.newRow(stored, values, scopes, keysByScope))
			}
			return err
		})
	}
	if search.Depth == Locking {
		return t.conn.RunWithSharedLock(run)
	}
	return run(t.conn.SQL.Lookup)
}

// buildScopeLists returns a condition on each field of the scope, with its values in the order of scopes.
func (t Tables) buildScopeLists(s catalog.Sibling, scopes []Key) []clause.IN {
	fields := t.column.Scope.Fields
	lists := make([]clause.IN, len(fields))
	for j, f := range fields {
		lists[j].Column = clause.Column{Name: f.DBName}
	}
	for _, key := range scopes {
		_, texts := t.column.Scope.Split(key.Scope)
		for j, f := range fields {
			lists[j].Values = append(lists[j].Values, s.Columns[f].ConvertScope(texts[j], key.BinaryFields&(1<<j) != 0))
		}
	}
	return lists
}

// buildScopeIndex returns the index of a row's scope in lists, as its columns compare.
func buildScopeIndex(lists []clause.IN) clause.Expression {
	cases := make([]clause.Expression, len(lists[0].Values))
	for i := range cases {
		comparisons := make([]clause.Expression, len(lists))
		for j, list := range lists {
			comparisons[j] = gorm.Expr("? = ?", list.Column, list.Values[i])
		}
		cases[i] = gorm.Expr("WHEN ? THEN ?", catalog.Join(comparisons, " AND "), catalog.Literal(i))
	}
	return gorm.Expr("CASE ? ELSE -1 END", catalog.Join(cases, " "))
}

// buildConditions returns the conditions on the number and on the time.
func (t Tables) buildConditions(stored catalog.Column, search Search) []clause.Expression {
	column, number, quote := t.column, clause.Column{Name: t.column.Field.DBName}, t.column.getQuote()
	if len(search.Numbers) > 0 {
		in := clause.IN{Column: number}
		for _, value := range search.Numbers {
			if text, isText := value.(string); isText {
				value = quote + text + quote
			}
			in.Values = append(in.Values, value)
		}
		return []clause.Expression{in}
	}
	conditions := []clause.Expression{gorm.Expr("? IS NOT NULL", number)}
	patterns := map[string]clause.Expression{}
	var from, until time.Time
	hasPattern := column.HoldsText && column.Scheme.PrintsPeriod() && stored.HoldsText(true)
	for _, key := range search.Keys {
		if hasPattern {
			pattern := quote + column.Scheme.BuildPattern(key.Period) + quote
			patterns[pattern] = catalog.Bind(t.conn.SQL.Like, catalog.Args{"column": number, "like": t.conn.GetLikeOperator(stored), "pattern": pattern})
		}
		start, end := widenPeriod(key.Period)
		if column.Scheme.IsFiscal() {
			end = end.AddDate(1, 0, 0)
		}
		if from.IsZero() || start.Before(from) {
			from = start
		}
		if end.After(until) {
			until = end
		}
	}
	if 0 < len(patterns) && len(patterns) <= maxPatterns {
		conditions = append(conditions, gorm.Expr("(?)", catalog.Join(slices.Collect(maps.Values(patterns)), " OR ")))
	}
	if !column.Scheme.PrintsPeriod() && column.StoresPeriod() {
		conditions = append(conditions, gorm.Expr("? BETWEEN ? AND ?", clause.Column{Name: column.At.DBName}, from, until))
	}
	return conditions
}

// widenPeriod returns the times of a period, with two days to spare for zones.
func widenPeriod(period format.Date) (from, until time.Time) {
	from = time.Date(period[format.Year], time.Month(cmp.Or(period[format.Month], 1)), cmp.Or(period[format.Day], 1), 0, 0, 0, 0, time.UTC)
	switch {
	case period[format.Day] > 0:
		until = from.AddDate(0, 0, 1)
	case period[format.Month] > 0:
		until = from.AddDate(0, 1, 0)
	default:
		until = from.AddDate(1, 0, 0)
	}
	return from.AddDate(0, 0, -2), until.AddDate(0, 0, 2)
}

// storedValues is one result row of readChunk.
type storedValues struct {
	scopeIndex    int // -1 unless the database has matched the scope
	number, scope string
	at            time.Time
	extra         []driver.Value
}

// scanValues reads scope and time into their fields' own types, so that they compare as those of a new row.
func scanValues(rows *sql.Rows, column *Column, fields []*schema.Field, schemaName string) (values storedValues, err error) {
	inputs := fields[1:len(column.listFields())]
	destinations := []any{&values.scopeIndex, &values.number}
	for _, f := range inputs {
		destinations = append(destinations, reflect.New(reflect.PointerTo(f.FieldType)).Interface())
	}
	extra := make([]any, len(fields)-len(inputs)-1)
	for i := range extra {
		destinations = append(destinations, &extra[i])
	}
	if err := rows.Scan(destinations...); err != nil {
		return values, err
	}
	var texts []string
	for i, f := range inputs {
		cell := reflect.ValueOf(destinations[i+2]).Elem().Elem()
		if f == column.At {
			values.at = format.GetTime(cell)
			continue
		}
		scope, err := format.GetDriverValue(cell)
		if err != nil {
			return values, err
		}
		text, _ := format.GetText(scope)
		texts = append(texts, text)
	}
	values.scope = column.Scope.Join(schemaName, texts)
	for _, value := range extra {
		values.extra = append(values.extra, value)
	}
	return values, nil
}

func (t Tables) newRow(stored catalog.Column, values storedValues, scopes []Key, keysByScope map[string]Key) Row {
	row := Row{Key: keysByScope[values.scope], StoredScope: values.scope, Extra: values.extra}
	if values.scopeIndex >= 0 {
		row.Key = scopes[values.scopeIndex]
	} else {
		row.Scope = values.scope
	}
	text := strings.Trim(values.number, t.column.getQuote())
	if stored.IsPadded() {
		text = strings.TrimRight(text, " \x00")
	}
	if stored.HoldsNumbers(t.column.HoldsText) {
		text, _, _ = strings.Cut(text, ".") // of a DECIMAL
	}
	ignoresCase := stored.IgnoresCase() || t.column.IgnoresCase.Load()
	// A column can store a scope in another spelling than the one that the text prints.
	for _, spelling := range []string{row.Scope, values.scope, strings.ToUpper(values.scope), strings.TrimRight(values.scope, " \x00")} {
		row.Number, row.Period, row.IsValid = t.column.Scheme.Classify(text, spelling, values.at, ignoresCase)
		if row.IsValid || !t.column.Scheme.HasScope {
			break
		}
	}
	return row
}
