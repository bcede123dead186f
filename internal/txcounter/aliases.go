package txcounter

import (
	"context"
	"database/sql"
	"runtime"
	"weak"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/scopealias"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

// FindOwners implements gormbackend.AliasStore.
func (s *Store) FindOwners(ctx context.Context, stmt *gorm.DB, classes []*scopealias.Class) error {
	return s.runOnAliases(ctx, stmt, classes, scopealias.Table.FindOwners)
}

// ElectOwners implements gormbackend.AliasStore.
func (s *Store) ElectOwners(ctx context.Context, stmt *gorm.DB, classes []*scopealias.Class) error {
	tx, _ := gormcompat.InnerPool(stmt.Statement.ConnPool).(*sql.Tx)
	if tx != nil {
		s.electingTxs.Store(weak.Make(tx), true)
		runtime.AddCleanup(tx, func(key weak.Pointer[sql.Tx]) { s.electingTxs.Delete(key) }, weak.Make(tx))
	}
	return s.runOnAliases(ctx, stmt, classes, scopealias.Table.ElectOwners)
}

// runOnAliases uses the default schema's table, so that all schemas of a database agree on an owner.
func (s *Store) runOnAliases(ctx context.Context, stmt *gorm.DB, classes []*scopealias.Class, work func(scopealias.Table, []*scopealias.Class) error) error {
	db, err := s.findDatabase(stmt)
	if err != nil {
		return err
	}
	// A transaction that has held an election may be reading its own uncommitted rows.
	tx, _ := gormcompat.InnerPool(stmt.Statement.ConnPool).(*sql.Tx)
	_, hasElected := s.electingTxs.Load(weak.Make(tx))
	for _, class := range classes {
		class.IsProvisional = !db.NewRowsDeadlock && (hasElected || tx == nil)
	}
	return db.runForStatement(ctx, stmt, func(c sqlstore.Conn) error {
		if db.Embedded && gormcompat.InTransaction(stmt.Statement.ConnPool) { // outside one, only a preview reads
			if err := c.Ensure(db.table); err != nil {
				return err
			}
		}
		table := scopealias.Table{Conn: c, Name: db.table.Name, Quoted: db.quoteDefaultTable(), NameColumn: "name", ValueColumn: "last_number"}
		table.IsInTransaction = !db.NewRowsDeadlock
		return work(table, classes)
	})
}
