package callbacks

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// askForKeys has the INSERT return the keys where it can, since a trigger may replace them.
func (c *createState) askForKeys() error {
	if c.DB.DryRun || !c.SupportsReturning() || len(c.Keys) == 0 {
		return nil
	}
	t := c.getTable()
	if t.SQL.Returning == "" {
		return nil
	}
	readsKeys := c.upsert == nil && slices.ContainsFunc(c.Keys, statement.Key.AnyGenerated)
	canScan := !slices.ContainsFunc(c.Keys, func(key statement.Key) bool {
		return !key.Schema.Readable || !key.CanScan(t.FindCachedColumn(key.Schema))
	})
	if readsKeys && !t.Rewritten() {
		layout, err := t.Layout()
		if err != nil {
			return wrapError(c.Model.Name, err)
		}
		readsKeys = !slices.ContainsFunc(c.Keys, func(key statement.Key) bool { return !layout.Column(key.Schema).Readable })
	}
	switch {
	case readsKeys && c.HoldsModels() && canScan:
		c.returnThroughGORM()
	case !c.WillReturn() && (readsKeys || t.Rewritten()): // gorm.io/sharding panics when an Exec fails, but not a query
		c.returnThroughPool(t, readsKeys)
	}
	return nil
}

// returnThroughGORM lets GORM assign the keys. It goes by position, and spares no key of the caller's.
func (c *createState) returnThroughGORM() {
	sent := make([]reflect.Value, len(c.Keys))
	for k, key := range c.Keys {
		sent[k] = reflect.MakeSlice(reflect.SliceOf(key.Schema.FieldType), len(c.Rows), len(c.Rows))
		for i := range c.Rows {
			sent[k].Index(i).Set(c.Value(i, key))
		}
	}
	c.ReturnKeys(true)
	c.readReturnedKeys = func() {
		aligned := c.DB.RowsAffected == int64(len(c.Rows)) // a trigger can also skip rows
		for k, key := range c.Keys {
			for i, generated := range key.Generated {
				if returned := c.Value(i, key); !aligned || !generated || onlyPadded(returned, sent[k].Index(i)) {
					returned.Set(sent[k].Index(i))
				}
			}
		}
	}
}

// onlyPadded reports whether a CHAR column has added spaces to a key.
func onlyPadded(returned, sent reflect.Value) bool {
	returned, sent = reflect.Indirect(returned), reflect.Indirect(sent)
	return returned.Kind() == reflect.String && strings.TrimRight(returned.String(), " ") == sent.String()
}

// returnThroughPool is for the rows that GORM cannot assign to, such as maps.
func (c *createState) returnThroughPool(t *catalog.Table, readsKeys bool) {
	var columns []clause.Column
	for _, key := range c.Keys {
		columns = append(columns, key.Column())
	}
	pool := &returningPool{ConnPool: c.Stmt.ConnPool, batch: &c.Batch}
	pool.clause, _ = t.Build(catalog.Bind(t.SQL.Returning, catalog.Args{"columns": catalog.Join(columns, ",")}))
	c.Stmt.ConnPool = pool
	c.readReturnedKeys = func() {
		c.Stmt.ConnPool = pool.ConnPool
		if !readsKeys || len(pool.returned) != len(c.Rows) {
			return
		}
		for i, values := range pool.returned {
			for k, key := range c.Keys {
				if !onlyPadded(values[k], c.Value(i, key)) {
					c.Replace(i, key, values[k])
				}
			}
		}
	}
}

// A returningPool runs GORM's INSERT as a query that returns the keys.
type returningPool struct {
	gorm.ConnPool
	batch    *statement.Batch
	clause   string
	returned [][]reflect.Value // the keys of each row
}

// ExecContext implements gorm.ConnPool. Other plugins' statements pass unchanged.
func (p *returningPool) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if query != p.batch.Stmt.SQL.String() {
		return p.ConnPool.ExecContext(ctx, query, args...)
	}
	rows, err := p.QueryContext(ctx, query+" "+p.clause, args...)
	if err != nil {
		return nil, err
	}
	for err == nil && rows.Next() {
		var keys []reflect.Value
		keys, err = p.batch.Scan(rows, p.batch.Keys)
		p.returned = append(p.returned, keys)
	}
	// Unwrapped, because GORM's translation of errors goes by their type.
	return driver.RowsAffected(len(p.returned)), cmp.Or(err, rows.Err(), rows.Close())
}
