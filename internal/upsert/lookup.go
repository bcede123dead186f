package upsert

import (
	"database/sql"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// lookupSize is the most rows looked up by an index in one query, which compares each with each.
const lookupSize = 100

// holding looks up the generated keys of some rows. It returns the rows whose key the table holds,
// and those that it asked about: none if the key alone identifies no row.
func (u *Upsert) holding(key statement.Key, rows []int) (held, asked []int, _ error) {
	fields := u.pathTo(key)
	if fields == nil || key.Repeats() {
		return nil, nil, nil
	}
	asked = slices.DeleteFunc(slices.Clone(rows), func(i int) bool { return !key.Generated[i] })
	for rows := range slices.Chunk(asked, catalog.ListSize) {
		conditions := u.route(rows[0])
		for _, f := range fields {
			values := make([]any, len(rows))
			for n, i := range rows {
				values[n] = u.Argument(i, f)
			}
			conditions = append(conditions, gorm.Expr("? IN ?", clause.Column{Name: f.DBName}, values))
		}
		found := map[string]bool{}
		err := u.table.Lookup(u.table.SQL.Lookup, []any{key.Column()}, catalog.Join(conditions, " AND "), func(result *sql.Rows) error {
			values, err := u.Scan(result, []statement.Key{key})
			if err == nil {
				found[statement.Identity(values[0])] = true
			}
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		for _, i := range rows {
			if len(found) > 0 && found[statement.Identity(u.Value(i, key))] {
				held = append(held, i)
			}
		}
	}
	return held, asked, nil
}

// pathTo returns the fields that lead to a key in its best unique index, and the key's own.
func (u *Upsert) pathTo(key statement.Key) (fields []*schema.Field) {
	var best catalog.Index
	for _, x := range u.indexes {
		if at := x.Position(key.Schema); at >= 0 && (best.Columns == nil || at < best.Position(key.Schema)) {
			best = x
		}
	}
	if best.Columns == nil {
		return nil
	}
	for _, name := range best.Columns[:best.Position(key.Schema)] {
		f := u.Model.FieldsByDBName[name]
		if f == nil || !insertedAsIs(f) {
			break
		}
		fields = append(fields, f)
	}
	return append(fields, key.Schema)
}

// insertedAsIs reports whether the INSERT is sure to take a field from the row as it is now.
func insertedAsIs(f *schema.Field) bool {
	filledIn := f.HasDefaultValue || f.AutoCreateTime+f.AutoUpdateTime > 0
	return !filledIn && f.Serializer == nil && (f.PrimaryKey || f.NotNull)
}

// route returns the condition that shows a sharding plugin where row i is, if there is such a plugin.
func (u *Upsert) route(i int) []clause.Expression {
	f := u.Model.PrioritizedPrimaryField
	for _, key := range u.Keys {
		if key.Input != nil && !key.Derived {
			f = key.Input
		}
	}
	if f == nil || !u.table.Rewritten() || u.Argument(i, f) == nil {
		return nil
	}
	return []clause.Expression{catalog.Bind(dialect.Route, catalog.Args{"column": clause.Column{Name: f.DBName}, "value": u.Argument(i, f)})}
}

// A lookup calls read for each row that meets a condition.
type lookup func(columns []any, condition clause.Expression, read func(*sql.Rows) error) error

// findAll returns those of the rows for which the table has a match, and copies keys from it. The
// database does the comparing, since only it knows its collations. match may return nil.
func (u *Upsert) findAll(rows []int, match func(int) clause.Expression, keys []statement.Key, look lookup) (all []int, _ error) {
	for candidates := range slices.Chunk(rows, lookupSize) {
		// Several of our rows can match one stored row, and a query names only the first.
		for again := true; again; {
			found, err := u.find(candidates, match, keys, look)
			if err != nil {
				return nil, err
			}
			candidates, all = without(candidates, found), append(all, found...)
			again = len(found) > 0
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

func (u *Upsert) find(rows []int, match func(int) clause.Expression, keys []statement.Key, look lookup) (found []int, _ error) {
	var matches, cases []clause.Expression
	for _, i := range rows {
		if match := match(i); match != nil {
			matches, cases = append(matches, match), append(cases, gorm.Expr("WHEN ? THEN ?", match, catalog.Literal(i)))
		}
	}
	if len(matches) == 0 {
		return nil, nil
	}
	columns := []any{gorm.Expr("CASE ? END", catalog.Join(cases, " "))}
	for _, key := range keys {
		columns = append(columns, key.Column())
	}
	conditions := append(u.route(rows[0]), gorm.Expr("(?)", catalog.Join(matches, " OR ")))
	err := look(columns, catalog.Join(conditions, " AND "), func(result *sql.Rows) error {
		var row int
		values, err := u.Scan(result, keys, &row)
		for k, value := range values {
			u.Replace(row, keys[k], value)
		}
		found = append(found, row)
		return err
	})
	slices.Sort(found)
	return found, err
}

// withinTarget limits a lookup to the rows of the partial index that the clause names, if it names one.
func (u *Upsert) withinTarget(look lookup) lookup {
	where := u.conflict.TargetWhere.Exprs
	if len(where) == 0 || u.table.SQL.AnyIndexConflicts {
		return look
	}
	return func(columns []any, condition clause.Expression, read func(*sql.Rows) error) error {
		return look(columns, gorm.Expr("? AND (?)", condition, clause.And(where...)), read)
	}
}

// lookupLatest also finds rows newer than the transaction's snapshot. It asks for the lock that the
// INSERT has on them already, which is a shared one after IGNORE.
func (u *Upsert) lookupLatest(columns []any, condition clause.Expression, read func(*sql.Rows) error) error {
	t := u.table
	if u.modified || t.SQL.LookupForUpdate == "" || t.Rewritten() {
		return u.lockingLookup(columns, condition, read)
	}
	return t.Lookup(t.SQL.LookupForUpdate, columns, condition, read)
}

// match returns the condition that finds row i by an index, from the values that GORM inserted.
// It returns nil if the index cannot have held a conflict that we could look up.
func (u *Upsert) match(x catalog.Index, i int) clause.Expression {
	values, _ := u.Stmt.Clauses["VALUES"].Expression.(clause.Values)
	if x.Partial || u.isNewTo(x, i) || i >= len(values.Values) {
		return nil
	}
	var conditions []clause.Expression
	for _, name := range x.Columns {
		at := slices.IndexFunc(values.Columns, func(c clause.Column) bool { return strings.EqualFold(c.Name, name) })
		if at < 0 {
			return nil
		}
		value := values.Values[i][at]
		if expr, ok := value.(clause.Expr); ok && (expr.SQL == "DEFAULT" || expr.SQL == "NULL") {
			return nil
		}
		conditions = append(conditions, gorm.Expr("? = ?", values.Columns[at], value))
	}
	return clause.And(conditions...)
}
