package txtrack

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"slices"
	"weak"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
)

// A transaction wraps the driver's transaction to observe its end. Tracker.mu guards its fields.
type transaction struct {
	driverTx driver.Tx
	tracker  *Tracker
	sqlTx    *sql.Tx

	entries            []*entry // the pending ones, in the order of assignment
	savepoints         []savepoint
	executedDDL        bool
	keptSavepointCount int
}

type savepoint struct {
	name       string
	entryCount int
}

func findTx(pool gorm.ConnPool) *sql.Tx {
	tx, _ := gormcompat.InnerPool(pool).(*sql.Tx)
	return tx
}

// observeLocked returns the transaction of pool, or nil if its end cannot be observed.
func (t *Tracker) observeLocked(pool gorm.ConnPool) *transaction {
	sqlTx := findTx(pool)
	if sqlTx != nil && t.transactions[sqlTx] == nil {
		gormcompat.WrapDriverTx(sqlTx, func(driverTx driver.Tx) driver.Tx {
			t.transactions[sqlTx] = &transaction{driverTx: driverTx, tracker: t, sqlTx: sqlTx}
			return t.transactions[sqlTx]
		})
	}
	return t.transactions[sqlTx]
}

// Commit implements driver.Tx.
func (tx *transaction) Commit() error {
	err := tx.driverTx.Commit()
	switch {
	case err == nil:
		tx.end(Untracked)
	case dialect.IsRejectedCommit(err):
		tx.end(RolledBack)
	default:
		tx.end(InDoubt)
	}
	return err
}

// Rollback implements driver.Tx.
func (tx *transaction) Rollback() error {
	tx.end(RolledBack)
	return tx.driverTx.Rollback()
}

func (tx *transaction) end(status Status) {
	t := tx.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.transactions, tx.sqlTx)
	if status != Untracked {
		tx.revokeFromLocked(0, status)
		return
	}
	for _, committed := range tx.entries {
		if t.entries[committed.address()] == committed {
			delete(t.entries, committed.address())
		}
	}
}

// revokeFromLocked gives a status to the entries from index first on.
func (tx *transaction) revokeFromLocked(first int, status Status) {
	first = min(first, len(tx.entries))
	tx.tracker.revokeLocked(tx.entries[first:], status)
	tx.entries = slices.Delete(tx.entries, first, len(tx.entries))
}

func (t *Tracker) revokeLocked(entries []*entry, status Status) {
	// The runtime keeps the weak pointers into one allocation in a sorted linked list. Only in
	// descending order does each insertion take constant time.
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(b.address(), a.address()) })
	for _, revoked := range entries {
		if revoked.weak.Value() == nil {
			revoked.weak = weak.Make(revoked.strong)
		}
		revoked.status, revoked.tx, revoked.strong = status, nil, nil
		t.addRevokedKeyLocked(revoked.key)
	}
	t.sweepLocked()
}

func (e *entry) address() uintptr { return reflect.ValueOf(e.strong).Pointer() }

// update calls change with the transaction of pool, if that is tracked.
func (t *Tracker) update(pool gorm.ConnPool, change func(*transaction)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if tx := t.transactions[findTx(pool)]; tx != nil {
		change(tx)
	}
}

// RecordSavepoint follows a SAVEPOINT statement.
func (t *Tracker) RecordSavepoint(pool gorm.ConnPool, name string) {
	t.update(pool, func(tx *transaction) {
		tx.savepoints = append(tx.savepoints, savepoint{name, len(tx.entries)})
	})
}

// maxKeptSavepoints bounds the nesting, since each open subtransaction holds a lock on PostgreSQL.
const maxKeptSavepoints = 8

// KeepSavepoint reports whether a savepoint can be left to the end of its transaction. Its RELEASE would
// be a round trip while the counter is locked.
func (t *Tracker) KeepSavepoint(pool gorm.ConnPool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	tx := t.observeLocked(pool)
	if tx == nil || tx.keptSavepointCount == maxKeptSavepoints {
		return false
	}
	tx.keptSavepointCount++
	return true
}

// RecordRollbackTo follows a ROLLBACK TO SAVEPOINT statement. A savepoint that is not recorded is
// older than the first number of the transaction.
func (t *Tracker) RecordRollbackTo(pool gorm.ConnPool, name string) {
	t.update(pool, func(tx *transaction) {
		for i, candidate := range slices.Backward(tx.savepoints) {
			if candidate.name == name {
				tx.savepoints = tx.savepoints[:i+1]
				tx.revokeFromLocked(candidate.entryCount, RolledBack)
				return
			}
		}
		tx.savepoints = nil
		tx.revokeFromLocked(0, RolledBack)
	})
}

// RecordServerRollback follows the discovery that the server has rolled the transaction back.
func (t *Tracker) RecordServerRollback(pool gorm.ConnPool) {
	t.update(pool, func(tx *transaction) { tx.revokeFromLocked(0, RolledBack) })
}

// RecordDDL follows a statement that may have committed the transaction implicitly.
func (t *Tracker) RecordDDL(pool gorm.ConnPool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if tx := t.observeLocked(pool); tx != nil {
		tx.executedDDL = true
		tx.revokeFromLocked(0, InDoubt)
	}
}

// HasExecutedDDL reports whether RecordDDL was called for the transaction of pool.
func (t *Tracker) HasExecutedDDL(pool gorm.ConnPool) (executed bool) {
	t.update(pool, func(tx *transaction) { executed = tx.executedDDL })
	return executed
}
