package txtrack_test

import (
	"database/sql"
	"reflect"
	"runtime"
	"strconv"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/txtrack"
)

type invoice struct {
	Number   int
	Customer string
}

type fixture struct {
	*txtrack.Tracker
	pool *sql.DB
	tx   *sql.Tx
}

func beginTransaction(t *testing.T) fixture {
	pool := testenv.Pool(t, testenv.NewDatabase(t, testenv.SQLite).Open(t))
	tx, err := pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	return fixture{Tracker: txtrack.New(), pool: pool, tx: tx}
}

func newAssignment(row *invoice) txtrack.Assignment {
	key := txtrack.Key{Field: "invoice.Number", Number: strconv.Itoa(row.Number)}
	return txtrack.Assignment{Key: key, Cell: reflect.ValueOf(&row.Number).Elem()}
}

func (f fixture) recordNumber(pool gorm.ConnPool, number int) *invoice {
	row := &invoice{Number: number}
	f.Record(pool, []txtrack.Assignment{newAssignment(row)})
	return row
}

func (f fixture) getStatus(pool gorm.ConnPool, row *invoice) txtrack.Status {
	assignment := newAssignment(row)
	status, _ := f.Lookup(pool, assignment.Cell, assignment.Number)
	return status
}

func TestCommitEndsTracking(t *testing.T) {
	f := beginTransaction(t)
	row := f.recordNumber(f.tx, 1)
	require.Equal(t, txtrack.Pending, f.getStatus(f.tx, row))
	require.Equal(t, txtrack.InDoubt, f.getStatus(f.pool, row), "outside the open transaction")

	require.NoError(t, f.tx.Commit())
	require.Equal(t, txtrack.Untracked, f.getStatus(f.pool, row))
	require.False(t, f.WasRevoked(newAssignment(row).Key))
	require.True(t, f.IsEmpty())
}

func TestRollbackRevokesNumbers(t *testing.T) {
	f := beginTransaction(t)
	row := f.recordNumber(f.tx, 1)
	require.NoError(t, f.tx.Rollback())
	require.Equal(t, txtrack.RolledBack, f.getStatus(f.pool, row))
	require.Equal(t, txtrack.Untracked, f.getStatus(f.pool, &invoice{Number: 1}), "another struct with the same number")
	assignment := newAssignment(row)
	require.True(t, f.WasRevoked(assignment.Key))

	f.Forget(assignment.Cell)
	require.Equal(t, txtrack.Untracked, f.getStatus(f.pool, row))
	require.False(t, f.WasRevoked(assignment.Key))
	f.Reinstate(assignment.Cell, assignment.Number)
	require.Equal(t, txtrack.RolledBack, f.getStatus(f.pool, row))

	row.Number = 2
	require.Equal(t, txtrack.Untracked, f.getStatus(f.pool, row), "a number that the caller set")
}

func TestRollbackToSavepointRevokesLaterNumbers(t *testing.T) {
	f := beginTransaction(t)
	first := f.recordNumber(f.tx, 1)
	f.RecordSavepoint(f.tx, "outer")
	second := f.recordNumber(f.tx, 2)
	f.RecordSavepoint(f.tx, "inner")
	third := f.recordNumber(f.tx, 3)

	f.RecordRollbackTo(f.tx, "inner")
	require.Equal(t, txtrack.Pending, f.getStatus(f.tx, second))
	require.Equal(t, txtrack.RolledBack, f.getStatus(f.tx, third))

	f.RecordRollbackTo(f.tx, "outer")
	require.NoError(t, f.tx.Commit())
	require.Equal(t, txtrack.Untracked, f.getStatus(f.pool, first))
	require.Equal(t, txtrack.RolledBack, f.getStatus(f.pool, second))
}

func TestUnrecordedSavepointPrecedesAllNumbers(t *testing.T) {
	f := beginTransaction(t)
	f.RecordSavepoint(f.tx, "early")
	row := f.recordNumber(f.tx, 1)
	f.RecordRollbackTo(f.tx, "early")
	require.NoError(t, f.tx.Commit())
	require.Equal(t, txtrack.RolledBack, f.getStatus(f.pool, row))
}

func TestUnobservableTransactionLeavesNumbersInDoubt(t *testing.T) {
	type opaqueTx struct{ *sql.Tx }
	f := beginTransaction(t)
	row := f.recordNumber(opaqueTx{f.tx}, 1)
	require.NoError(t, f.tx.Commit())
	require.Equal(t, txtrack.InDoubt, f.getStatus(f.pool, row))
	require.Equal(t, txtrack.InDoubt, f.getStatus(f.pool, f.recordNumber(f.tx, 2)), "a transaction that has ended")
}

func TestRollbackOfLargeSliceRetainsNoRows(t *testing.T) {
	f := beginTransaction(t)
	rows := make([]invoice, 100_000)
	assignments := make([]txtrack.Assignment, len(rows))
	for i := range rows {
		rows[i].Number = i + 1
		assignments[i] = newAssignment(&rows[i])
	}
	f.Record(f.tx, assignments)
	require.NoError(t, f.tx.Rollback())
	for i := range rows {
		require.Equal(t, txtrack.RolledBack, f.getStatus(f.pool, &rows[i]))
	}

	firstRow := weak.Make(&rows[0])
	runtime.GC()
	require.Nil(t, firstRow.Value())
	runtime.KeepAlive(f)
}
