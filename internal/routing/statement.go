package routing

import (
	"maps"
	"reflect"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/statement"
)

// NamesTable reports whether the caller has chosen the table of a statement, or written its SQL.
func NamesTable(stmt *gorm.Statement) bool {
	ownSchema, ownTable, isQualified := strings.Cut(stmt.Schema.Table, ".")
	if !isQualified {
		ownTable = ownSchema
	}
	// GORM sets TableExpr itself for a model whose table has a schema.
	if stmt.SQL.Len() > 0 || stmt.Table != ownTable || stmt.TableExpr != nil && (!isQualified || stmt.TableExpr.SQL != stmt.Quote(stmt.Schema.Table)) {
		return true
	}
	insert, _ := stmt.Clauses["INSERT"].Expression.(clause.Insert)
	update, _ := stmt.Clauses["UPDATE"].Expression.(clause.Update)
	from, _ := stmt.Clauses["FROM"].Expression.(clause.From)
	return insert.Table.Name != "" || update.Table.Name != "" || len(from.Tables) > 0
}

// UseTable points a statement at a table, and returns the function that undoes that.
func UseTable(stmt *gorm.Statement, name string) (restore func()) {
	table, expression := stmt.Table, stmt.TableExpr
	stmt.Table, stmt.TableExpr = name[strings.LastIndexByte(name, '.')+1:], &clause.Expr{SQL: stmt.Quote(name)}
	return func() { stmt.Table, stmt.TableExpr = table, expression }
}

// RunForEachGroup calls run with the statement of db on the table and the rows of each group, and then
// gives it the sum of the rows affected. replacesDest says that Statement.Dest is the rows.
func RunForEachGroup(db *gorm.DB, rows []statement.Row, groups []Group, replacesDest bool, run func(Group)) {
	stmt := db.Statement
	if len(groups) == 1 {
		defer UseTable(stmt, groups[0].Table)()
		run(groups[0])
		return
	}
	dest, model, value, clauses := stmt.Dest, stmt.Model, stmt.ReflectValue, stmt.Clauses
	defer func() { stmt.Dest, stmt.Model, stmt.ReflectValue, stmt.Clauses = dest, model, value, clauses }()
	const trackTimeSetting = "gorm:update_track_time" // which GORM deletes at the first INSERT
	_, tracksTime := stmt.Settings.Load(trackTimeSetting)
	var rowsAffected int64
	var dryRunSQL []string
	for i := 0; i < len(groups) && db.Error == nil; i++ {
		list := listRows(rows, groups[i].Indexes)
		stmt.Model, stmt.ReflectValue, stmt.Clauses = list.Interface(), list.Elem(), maps.Clone(clauses)
		if replacesDest {
			stmt.Dest = stmt.Model
		}
		if tracksTime {
			stmt.Settings.Store(trackTimeSetting, true)
		}
		start := time.Now()
		db.RowsAffected = 0
		RunForEachGroup(db, rows, groups[i:i+1], replacesDest, run)
		copyReturnedRows(stmt, list.Elem(), statement.SelectIndexes(rows, groups[i].Indexes))
		rowsAffected += db.RowsAffected
		if db.DryRun {
			dryRunSQL = append(dryRunSQL, db.Explain(stmt.SQL.String(), stmt.Vars...))
		} else if stmt.SQL.Len() > 0 {
			logStatement(db, start)
		}
		stmt.SQL.Reset()
		stmt.Vars = nil
	}
	stmt.SQL.WriteString(strings.Join(dryRunSQL, "; "))
	if db.Error != nil {
		rowsAffected = 0
	}
	db.RowsAffected = rowsAffected
	if stmt.Result != nil {
		stmt.Result.RowsAffected = rowsAffected
	}
}

// listRows returns a pointer to a slice of the rows with these indexes, through which GORM can change them.
func listRows(rows []statement.Row, indexes []int) reflect.Value {
	getElement := func(i int) reflect.Value {
		if rows[i].IsMap() || !rows[i].Value().CanAddr() {
			return rows[i].Value()
		}
		return rows[i].Value().Addr()
	}
	list := reflect.New(reflect.SliceOf(getElement(0).Type()))
	list.Elem().Set(reflect.MakeSlice(list.Type().Elem(), len(indexes), len(indexes)))
	for position, i := range indexes {
		list.Elem().Index(position).Set(getElement(i))
	}
	return list
}

// copyReturnedRows is for RETURNING *, after which GORM has put new structs into list.
func copyReturnedRows(stmt *gorm.Statement, list reflect.Value, rows []statement.Row) {
	if _, hasReturning := stmt.Clauses[statement.Returning]; !hasReturning || list.Type().Elem() != reflect.PointerTo(stmt.Schema.ModelType) {
		return
	}
	byPrimaryKey := make(map[string]reflect.Value, len(rows))
	for _, row := range rows {
		byPrimaryKey[row.FormatPrimaryKey(stmt.Context, stmt.Schema)] = row.Value()
	}
	for i := range list.Len() {
		returned := list.Index(i).Elem()
		if original := byPrimaryKey[statement.NewRow(returned).FormatPrimaryKey(stmt.Context, stmt.Schema)]; original.IsValid() {
			original.Set(returned)
		}
	}
}

// logStatement does for one table what GORM does once for a whole statement.
func logStatement(db *gorm.DB, start time.Time) {
	ctx, text, arguments, rowsAffected := db.Statement.Context, db.Statement.SQL.String(), db.Statement.Vars, db.RowsAffected
	db.Logger.Trace(ctx, start, func() (string, int64) {
		if filter, isFilter := db.Logger.(gorm.ParamsFilter); isFilter {
			text, arguments = filter.ParamsFilter(ctx, text, arguments...)
		}
		return db.Explain(text, arguments...), rowsAffected
	}, db.Error)
}
