package callbacks

import (
	"context"
	"errors"
	"reflect"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/routing"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/strategies"
)

// This file routes the queries, updates and deletes of a model with ShardTableName. shards.go has creates.

// findRouter returns nil unless the statement's model is sharded and the caller has named no table.
func (ms *models) findRouter(stmt *gorm.Statement) *routing.Router {
	if stmt.Schema == nil {
		return nil
	}
	router := ms.getRouter(stmt.Schema)
	if router == nil || routing.NamesTable(stmt) {
		return nil
	}
	return router
}

func (ms *models) getRouter(s *schema.Schema) *routing.Router {
	return loadOrMake(&ms.routers, s, func() *routing.Router { return routing.New(s) })
}

func (ms *models) registerRouting(db *gorm.DB) error {
	all := db.Callback()
	return errors.Join(
		wrapCallback(all.Create(), "gorm:create", insertIntoShards),
		wrapCallback(all.Query(), "gorm:query", ms.routeQuery),
		wrapCallback(all.Row(), "gorm:row", ms.routeRowQuery),
		wrapCallback(all.Update(), "gorm:update", func(update func(*gorm.DB)) func(*gorm.DB) { return ms.routeWrite(update, false) }),
		wrapCallback(all.Delete(), "gorm:delete", func(remove func(*gorm.DB)) func(*gorm.DB) { return ms.routeWrite(remove, true) }),
	)
}

func (ms *models) routeQuery(query func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		table, err := ms.findQueryTable(db)
		if err != nil {
			_ = db.AddError(wrapError(db.Statement.Schema.Name, err))
			if db.DryRun { // GORM drops the error of a subquery, and SQLite takes an empty one for no rows
				db.Statement.SQL.WriteString("SELECT idgen_missing_shard_key")
			}
			return
		}
		if table != "" {
			defer routing.UseTable(db.Statement, table)()
		}
		query(db)
	}
}

// findQueryTable returns "" if the query needs no routing.
func (ms *models) findQueryTable(db *gorm.DB) (string, error) {
	stmt := db.Statement
	if db.Error != nil || stmt.Schema == nil {
		return "", nil //nolint:nilerr // the statement already has that error
	}
	router := ms.findRouter(stmt)
	if err := routing.CheckJoins(stmt); err != nil || router == nil {
		return "", err
	}
	var values []reflect.Value
	if stmt.ReflectValue.Kind() == reflect.Struct { // GORM ignores the keys in a slice
		values = append(values, stmt.ReflectValue)
	}
	rows, err := router.FindRows(stmt, values...)
	if err != nil {
		return "", err
	}
	groups, err := router.GroupRows(stmt.Context, rows)
	if err != nil {
		return "", err
	}
	return groups[0].Table, nil
}

// routeRowQuery gives db.Row a row whose Scan returns the error. GORM would return a nil one.
func (ms *models) routeRowQuery(query func(*gorm.DB)) func(*gorm.DB) {
	routed := ms.routeQuery(query)
	return func(db *gorm.DB) {
		routed(db)
		if db.Error == nil || db.DryRun || !errors.Is(db.Error, routing.ErrMissingShardKey) && !errors.Is(db.Error, strategies.ErrMisconfigured) {
			return
		}
		ctx, cancel := context.WithCancel(db.Statement.Context)
		cancel()
		db.Statement.Dest = gormcompat.InnerPool(db.Statement.ConnPool).QueryRowContext(failedContext{ctx, db.Error}, "")
	}
}

// A failedContext has ended with an error of its own.
type failedContext struct {
	context.Context
	err error
}

func (c failedContext) Err() error { return c.err }

func (ms *models) routeWrite(write func(*gorm.DB), isDelete bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if router := ms.findRouter(db.Statement); router != nil && db.Error == nil {
			_ = db.AddError(wrapError(router.Model.Name, ms.writeToShards(db, router, write, isDelete)))
		} else {
			write(db)
		}
	}
}

func (ms *models) writeToShards(db *gorm.DB, router *routing.Router, write func(*gorm.DB), isDelete bool) error {
	stmt := db.Statement
	rows, err := router.FindRows(stmt, stmt.ReflectValue, reflect.ValueOf(stmt.Model))
	if err == nil && !isDelete {
		err = router.CheckUpdate(stmt, rows)
	}
	if err != nil {
		return err
	}
	groups, err := router.GroupRows(stmt.Context, rows)
	if err != nil {
		return err
	}
	run := func() error {
		routing.RunForEachGroup(db, rows, groups, isDelete, func(routing.Group) { write(db) })
		return nil
	}
	if len(groups) == 1 || db.DryRun {
		return run()
	}
	_, isOwnTransaction := db.InstanceGet("gorm:started_transaction")
	c := &createState{Batch: statement.Batch{DB: db, Stmt: stmt, Model: router.Model}, model: ms.get(router.Model)}
	c.target = field.Target{DB: db, Model: router.Model, IsNested: !isOwnTransaction && gormcompat.InTransaction(stmt.ConnPool)}
	return c.runInTransaction(run)
}
