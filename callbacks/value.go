package callbacks

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/routing"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// This file prepares the calls that take a model value instead of a statement.

// newValueState returns the state of a call on the structs of value. Its keys are the tagged fields
// that names lists or, without names, those with assign=manual.
func (ch *Chain) newValueState(db *gorm.DB, call string, value any, names []string) (*createState, error) {
	db = copyStatement(db)
	stmt := db.Statement
	if err := stmt.Parse(value); err != nil {
		return nil, wrapError(call+" needs a model", err)
	}
	if db.DryRun || dialect.Named(db.Name()) == nil {
		return nil, wrapError(call, fmt.Errorf("%w: it needs a connection to MySQL, MariaDB, PostgreSQL or SQLite, and no dry run", gorm.ErrUnsupportedDriver))
	}
	m := ch.modelsOf(db).get(stmt.Schema)
	if m.err != nil {
		return nil, m.err
	}
	keys, err := m.findKeys(names)
	if err != nil {
		return nil, wrapError(m.schema.Name, err)
	}
	if len(stmt.Joins) > 0 {
		return nil, wrapError(call, fmt.Errorf("%w: it finds rows by their primary keys, and takes no Joins", gorm.ErrInvalidData))
	}
	db, err = resolveStatement(db)
	if err != nil && !errors.Is(err, routing.ErrMissingShardKey) {
		return nil, err
	}
	stmt = db.Statement
	stmt.Model, stmt.Dest = value, value
	c := &createState{model: m, target: field.Target{DB: db, Model: m.schema, IsNested: gormcompat.InTransaction(stmt.ConnPool)}}
	c.setRouter(ch.modelsOf(db).findRouter(stmt))
	if c.router != nil {
		table, err := c.router.FindSampleTable(db)
		if err != nil {
			return nil, wrapError(m.schema.Name, err)
		}
		routing.UseTable(stmt, table)
	}
	if err := c.Read(db, keys); err != nil {
		return nil, wrapError(m.schema.Name, err)
	}
	if slices.ContainsFunc(c.Rows, func(row statement.Row) bool {
		return !row.Value().CanAddr() || row.Value().Type() != m.schema.ModelType
	}) {
		return nil, wrapError(m.schema.Name, fmt.Errorf("%w (pass %s a pointer to the model, or a slice of it)", gorm.ErrInvalidValue, call))
	}
	return c, nil
}

// copyStatement returns db with a statement of its own. Session alone would give the handle of a hook or
// of FindInBatches a copy of the statement that it is called from.
func copyStatement(db *gorm.DB) *gorm.DB {
	return db.Scopes().Session(&gorm.Session{Initialized: true})
}

// resolveStatement returns a statement that has only the connection, the table, the conditions and the
// plugins' settings of db. A dry run of a locking read applies scopes, and routing plugins such as dbresolver.
func resolveStatement(db *gorm.DB) (*gorm.DB, error) {
	model := db.Statement.Schema
	db.Statement.Preloads = nil
	db.Statement.SQL.Reset()
	dryRun := db.Session(&gorm.Session{DryRun: true, SkipHooks: true, Logger: logger.Discard}).Clauses(lockForUpdate)
	result := dryRun.Model(reflect.New(model.ModelType).Interface()).Find(&[]struct{}{})

	resolved := db.Session(&gorm.Session{NewDB: true, Initialized: true})
	stmt, source := resolved.Statement, result.Statement
	stmt.Schema, stmt.ConnPool, stmt.Table, stmt.TableExpr, stmt.Unscoped = model, source.ConnPool, source.Table, source.TableExpr, source.Unscoped
	source.Settings.Range(func(key, value any) bool {
		stmt.Settings.Store(key, value)
		return true
	})
	stmt.Settings.Store("gorm:db_resolver:write", struct{}{}) // a replica may lack the row
	for name, entry := range source.Clauses {
		if where, isWhere := entry.Expression.(clause.Where); isWhere && len(where.Exprs) > 0 {
			stmt.AddClause(clause.Where{Exprs: []clause.Expression{clause.AndConditions(where)}}) // in parentheses, since they may have an OR
		} else if strings.Contains(name, ":") {
			stmt.Clauses[name] = entry
		}
	}
	return resolved, result.Error
}

func (m *model) findKeys(names []string) ([]*field.Field, error) {
	var fields []*schema.Field
	for _, name := range names {
		f := m.schema.LookUpField(strings.TrimSpace(name))
		if !slices.ContainsFunc(m.keys, func(key *field.Field) bool { return key.Schema == f }) {
			return nil, fmt.Errorf("%w: %q does not name a field with an idgen tag", gorm.ErrInvalidField, name)
		}
		fields = append(fields, f)
	}
	keys := slices.DeleteFunc(slices.Clone(m.keys), func(key *field.Field) bool {
		return !slices.Contains(fields, key.Schema) && (len(names) > 0 || !key.IsManual)
	})
	if len(keys) == 0 {
		return nil, fmt.Errorf("%w: no field has assign=manual (add it to a tag, or name the fields to fill)", gorm.ErrInvalidField)
	}
	return keys, nil
}

// newCounterState is newValueState for one struct and one field that counts.
func (ch *Chain) newCounterState(db *gorm.DB, call string, value any, name string) (*createState, statement.Key, error) {
	if original := reflect.Indirect(reflect.ValueOf(value)); original.Kind() == reflect.Struct {
		copied := reflect.New(original.Type()) // which keeps the caller's value unchanged
		copied.Elem().Set(original)
		value = copied.Interface()
	}
	c, err := ch.newValueState(db, call, value, []string{name})
	if err != nil {
		return nil, statement.Key{}, err
	}
	key := c.Keys[0]
	switch {
	case len(c.Rows) != 1:
		err = fmt.Errorf("%w: %s takes one struct, not %d", gorm.ErrInvalidValue, call, len(c.Rows))
	case key.Counter == nil || !key.Counter.IsDense():
		err = fmt.Errorf("%w: %s needs a field that has a counter", gorm.ErrInvalidField, call)
	default:
		return c, key, c.getTarget().Prepare(c.model.keys)
	}
	return nil, key, wrapError(key.Name, err)
}

// PeekNumber returns the gapless number that value would get now.
func (ch *Chain) PeekNumber(db *gorm.DB, value any, name string) (string, error) {
	c, key, err := ch.newCounterState(db, "PeekNumber", value, name)
	if err != nil {
		return "", err
	}
	number, err := c.peekNumber(key)
	return number, wrapError(key.Name, err)
}

func (c *createState) peekNumber(key statement.Key) (string, error) {
	if !key.IsGapless() {
		return "", fmt.Errorf("%w: PeekNumber needs a gapless field, since other strategies skip numbers", gorm.ErrInvalidField)
	}
	if key.IsManual && c.hasPrimaryKey(c.Rows[0]) {
		isEmpty := func(f *schema.Field) bool { return statement.IsEmpty(c.Rows[0].Get(c.Stmt.Context, f)) }
		a := &assignment{createState: c}
		defer a.restoreColumns(false)
		switch err := a.readStoredRows(); {
		case err == nil:
			a.loadColumns(func(f *schema.Field, cell reflect.Value) bool { return f == key.Schema || statement.IsEmpty(cell) })
		case !errors.Is(err, gorm.ErrRecordNotFound) || slices.ContainsFunc(key.Scope.Fields, isEmpty):
			return "", err
		}
	}
	cell := c.Value(0, key)
	if statement.IsEmpty(cell) {
		rows, _, err := c.readRows(key, emptyRows)
		if err != nil {
			return "", err
		}
		cell = reflect.New(key.Schema.FieldType).Elem()
		rows[0].Cell = cell
		if err := key.Counter.Peek(c.getTarget(), rows); err != nil {
			return "", err
		}
	}
	return statement.Identity(cell), nil
}

// RaiseCounter raises the counter of value up to the number in its field.
func (ch *Chain) RaiseCounter(db *gorm.DB, value any, name string) error {
	c, key, err := ch.newCounterState(db, "RaiseCounter", value, name)
	if err != nil {
		return err
	}
	if statement.IsEmpty(c.Value(0, key)) {
		return wrapError(key.Name, fmt.Errorf("%w: it is empty (set it to the last number that is taken)", gorm.ErrInvalidData))
	}
	rows, _, err := c.readRows(key, presetRows)
	if err != nil {
		return wrapError(key.Name, err)
	}
	raise := func() error { return wrapError(key.Name, key.Counter.Raise(c.getTarget(), rows[0])) }
	if !key.IsGapless() {
		return raise()
	}
	if err := key.Counter.GetTransactional().Prepare(c.DB); err != nil {
		return wrapError(key.Name, err)
	}
	return c.runInTransaction(raise)
}
