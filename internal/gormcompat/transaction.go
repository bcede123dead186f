package gormcompat

import (
	"database/sql"
	"database/sql/driver"
	"reflect"
	"sync/atomic"
)

type readLocker interface {
	TryRLock() bool
	RUnlock()
}

// WrapDriverTx replaces the driver's transaction in tx with the result of wrap. database/sql has no
// API that reports the outcome of a transaction to anyone but the caller of Commit or Rollback.
// It returns false if tx is ending, or if sql.Tx lacks the expected fields. Calls for one tx must
// not be concurrent.
func WrapDriverTx(tx *sql.Tx, wrap func(driver.Tx) driver.Tx) bool { return wrapDriverTx(tx, wrap) }

func wrapDriverTx[Tx any](tx *Tx, wrap func(driver.Tx) driver.Tx) bool {
	closeLock, hasLock := findFieldPointer[readLocker](tx, "closemu")
	done, hasDone := findFieldPointer[*atomic.Bool](tx, "done")
	driverTx, hasDriverTx := findFieldPointer[*driver.Tx](tx, "txi")
	// Commit and Rollback set done, and then acquire closemu before they read txi.
	if !hasLock || !hasDone || !hasDriverTx || !closeLock.TryRLock() {
		return false
	}
	defer closeLock.RUnlock()
	if done.Load() {
		return false
	}
	*driverTx = wrap(*driverTx)
	return true
}

// findFieldPointer returns the address of an unexported field of tx, if that address is a P.
func findFieldPointer[P, Tx any](tx *Tx, name string) (pointer P, found bool) {
	address := findFieldAddress(tx, name)
	if !address.IsValid() {
		return pointer, false
	}
	return reflect.TypeAssert[P](address)
}
