package callbacks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"gorm.io/gorm"
	gormcallbacks "gorm.io/gorm/callbacks"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
)

// Each of these is followed by the name of a savepoint.
const (
	setSavepoint      = "SAVEPOINT "
	rollBackSavepoint = "ROLLBACK TO SAVEPOINT "
	releaseSavepoint  = "RELEASE SAVEPOINT "
)

const defaultSavepoint = "idgen_numbers"

var savepointCount atomic.Int64

// newSavepointName is for a savepoint around a hook, whose own creates would replace one of the same name.
func newSavepointName() string { return fmt.Sprint("idgen_", savepointCount.Add(1)) }

// runNumbering calls work where its changes can be taken back. endNumbering must follow.
func (c *createState) runNumbering(work func() error) error {
	// A first miss shows that transactions have their own search_path, and a second that the table was dropped.
	const maxMisses = 2
	for missCount := 0; ; missCount++ {
		n := &numbering{taken: map[*field.Field][]string{}}
		c.numbering = n
		if err := c.beginNumbering(); err != nil {
			return wrapError(c.Model.Name, err)
		}
		err := work()
		if !errors.Is(err, gormbackend.ErrTableNotResolved) || n.end == nil || len(n.locks) > 0 || missCount == maxMisses {
			return err
		}
		c.numbering = nil
		if err := n.end(false); err != nil {
			return wrapError(c.Model.Name, err)
		}
	}
}

// runInTransaction is runNumbering and endNumbering for a call outside GORM's callbacks.
func (c *createState) runInTransaction(work func() error) (err error) {
	err = errPanic // unless work returns
	defer func() {
		err = c.endNumbering(err)
	}()
	return c.runNumbering(work)
}

var errTransactionLost = fmt.Errorf("%w: the server has already ended this transaction, as it does after a deadlock, and gapless numbers or several shard tables need one (roll back, and retry the whole transaction)", gorm.ErrInvalidTransaction)

// beginNumbering makes sure that the numbers can be taken back if the INSERT fails.
func (c *createState) beginNumbering() error {
	switch hasHooks := (c.Model.BeforeSave || c.Model.BeforeCreate) && !c.Stmt.SkipHooks; {
	case c.target.IsNested:
		return c.beginInCallersTransaction()
	case !gormcompat.InTransaction(c.Stmt.ConnPool):
		return c.beginOwnTransaction()
	case hasHooks && c.getTransactionSQL().EndsTransactionsSilently: // a hook may have ignored a deadlock
		return c.setVerifiedSavepoint(defaultSavepoint)
	}
	return nil
}

// beginInCallersTransaction sets a savepoint, since that transaction may go on after a failure.
func (c *createState) beginInCallersTransaction() error {
	pool, tracker, sql := c.Stmt.ConnPool, c.model.chain.tracker, c.getTransactionSQL()
	name := defaultSavepoint
	if c.runsAfterAssign() {
		name = newSavepointName()
		tracker.RecordSavepoint(pool, name)
	}
	err := c.setVerifiedSavepoint(name)
	if errors.Is(err, errTransactionLost) && tracker.HasExecutedDDL(pool) {
		return c.beginAfterImplicitCommit()
	}
	if err != nil {
		return err
	}
	ctx := context.WithoutCancel(c.Stmt.Context)
	c.numbering.isProvisional = true
	c.numbering.end = func(keep bool) (err error) {
		if !keep {
			err = c.executeOnSavepoint(ctx, pool, rollBackSavepoint+name)
		}
		if !keep && name != defaultSavepoint {
			tracker.RecordRollbackTo(pool, name)
		}
		if err == nil && (name != defaultSavepoint || !sql.ReplacesSavepoints && !tracker.KeepSavepoint(pool)) {
			err = execute(ctx, pool, releaseSavepoint+name)
		}
		return err
	}
	return nil
}

// setVerifiedSavepoint returns errTransactionLost in autocommit mode, where MySQL accepts a
// SAVEPOINT but does not keep it.
func (c *createState) setVerifiedSavepoint(name string) error {
	err := execute(c.Stmt.Context, c.Stmt.ConnPool, setSavepoint+name)
	if err != nil || !c.getTransactionSQL().EndsTransactionsSilently {
		return err
	}
	return c.executeOnSavepoint(c.Stmt.Context, c.Stmt.ConnPool, rollBackSavepoint+name)
}

// executeOnSavepoint returns errTransactionLost if the savepoint that statement names is gone.
func (c *createState) executeOnSavepoint(ctx context.Context, pool gorm.ConnPool, statement string) error {
	err := execute(ctx, pool, statement)
	if code := c.getTransactionSQL().MissingSavepoint; code != "" && dialect.HasCode(err, code) {
		c.model.chain.tracker.RecordServerRollback(pool)
		return errTransactionLost
	}
	return err
}

// beginAfterImplicitCommit is for a migration on MySQL, in which DDL has ended the transaction.
func (c *createState) beginAfterImplicitCommit() error {
	pool, ctx := c.Stmt.ConnPool, context.WithoutCancel(c.Stmt.Context)
	if err := execute(c.Stmt.Context, pool, "BEGIN"); err != nil {
		return err
	}
	c.numbering.end = func(keep bool) error {
		if keep {
			return execute(ctx, pool, "COMMIT")
		}
		return execute(ctx, pool, "ROLLBACK")
	}
	return nil
}

// beginOwnTransaction is for a create under SkipDefaultTransaction.
func (c *createState) beginOwnTransaction() error {
	stmt, pool := c.Stmt, c.Stmt.ConnPool
	tx := c.DB.Begin()
	if tx.Error != nil {
		return tx.Error
	}
	if !gormcompat.InTransaction(tx.Statement.ConnPool) {
		return fmt.Errorf("%w: gapless numbers need a transaction, and a plugin such as gorm.io/sharding only pretends to begin one (create inside db.Transaction)", gorm.ErrInvalidTransaction)
	}
	stmt.ConnPool = tx.Statement.ConnPool
	c.numbering.end = func(keep bool) error {
		stmt.ConnPool = pool
		if keep {
			return tx.Commit().Error
		}
		return tx.Rollback().Error
	}
	return nil
}

// getTransactionSQL returns the zero value for a database that idgen does not know.
func (c *createState) getTransactionSQL() *dialect.TxCounterSQL {
	return &cmp.Or(dialect.Named(c.DB.Name()), &dialect.Dialect{}).TxCounter
}

func execute(ctx context.Context, pool gorm.ConnPool, statement string) error {
	_, err := gormcompat.InnerPool(pool).ExecContext(ctx, statement)
	return err
}

var errPanic = errors.New("idgen: a callback panicked")

// rollBackOnPanic wraps a callback. GORM leaves its own transaction open after a panic, and with it
// the lock on a gapless counter. The panic is not recovered, so it keeps its stack.
func rollBackOnPanic(callback func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		hasReturned := false
		defer func() {
			if !hasReturned {
				abortStatement(db)
			}
		}()
		callback(db)
		hasReturned = true
	}
}

// abortStatement runs the steps that follow a failure.
func abortStatement(db *gorm.DB) {
	earlier := db.Error
	db.Error = errPanic
	newCallback(func(c *createState) error {
		if c.isInserted {
			return nil
		}
		return c.reconcileKeys()
	})(db)
	gormcallbacks.CommitOrRollbackTransaction(db)
	newCallback((*createState).restoreStatement)(db)
	db.Error = earlier
}
