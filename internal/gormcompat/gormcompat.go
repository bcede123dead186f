// Package gormcompat reaches into GORM and database/sql where they have no API for what idgen needs.
// All such reflection is in this package. If a private field is renamed or changes type, a function
// returns an error or a safe fallback instead of panicking, and the package's tests fail.
package gormcompat

import (
	"database/sql"
	"fmt"
	"reflect"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"
)

// RootPool returns the pool that db was opened with, even if db is a transaction.
func RootPool(db *gorm.DB) (*sql.DB, error) {
	if tx, isTx := db.ConnPool.(*sql.Tx); isTx {
		return readField[*sql.DB](tx, "db") // GORM reads this field without checking it
	}
	return (&gorm.DB{Config: db.Config}).DB()
}

// DSN returns what a dialector opens, or "" if it was given a ready pool. It looks through the
// dialectors of plugins such as gorm.io/sharding. Reflection keeps the drivers out of our imports.
func DSN(dialector gorm.Dialector) string {
	value := reflect.ValueOf(dialector)
	if inner, isWrapper := readExportedField[gorm.Dialector](value, "Dialector"); isWrapper {
		return DSN(inner)
	}
	dsn := findField(value, "DSN")
	conn := findField(value, "Conn")
	if dsn.Kind() != reflect.String || !conn.IsValid() || !conn.IsZero() {
		return ""
	}
	return dsn.String()
}

// Cache returns the map in which GORM stores the schemas of db, so that entries are freed with them.
// If gorm.Config lacks the expected field, it returns a map for db that is never freed.
func Cache(db *gorm.DB) *sync.Map { return findCache(db.Config, db) }

// fallbackCaches is keyed by DB.Callback, which all sessions of one gorm.Open share.
var fallbackCaches sync.Map

func findCache[Config any](config *Config, db *gorm.DB) *sync.Map {
	if cache, err := readField[*sync.Map](config, "cacheStore"); err == nil {
		return cache
	}
	entry, _ := fallbackCaches.LoadOrStore(db.Callback(), new(sync.Map))
	cache, _ := entry.(*sync.Map)
	return cache
}

// CopySchema returns a shallow copy. An assignment would copy a mutex, which no INSERT uses.
func CopySchema(s *schema.Schema) *schema.Schema {
	copied := new(schema.Schema)
	reflect.ValueOf(copied).Elem().Set(reflect.ValueOf(s).Elem())
	return copied
}

// InnerPool returns the pool inside the wrappers of GORM and of plugins such as gorm.io/sharding.
func InnerPool(pool gorm.ConnPool) gorm.ConnPool {
	switch pool := pool.(type) {
	case *sql.DB, *sql.Tx, *sql.Conn:
		return pool
	case *gorm.PreparedStmtTX:
		return InnerPool(pool.Tx)
	}
	if inner, isWrapper := readExportedField[gorm.ConnPool](reflect.ValueOf(pool), "ConnPool"); isWrapper {
		return InnerPool(inner)
	}
	return pool
}

// PoolOf returns the *sql.DB behind a transaction or a wrapper, or nil.
func PoolOf(pool gorm.ConnPool) *sql.DB {
	for _, candidate := range []gorm.ConnPool{pool, InnerPool(pool)} {
		if found, _ := RootPool(&gorm.DB{Config: &gorm.Config{ConnPool: candidate}}); found != nil {
			return found
		}
	}
	return nil
}

// InTransaction reports whether a pool is a transaction. That of gorm.io/sharding always looks like one.
func InTransaction(pool gorm.ConnPool) bool {
	_, ok := InnerPool(pool).(gorm.TxCommitter)
	return ok
}

// findField returns a field of a struct, or of a pointer to one. It returns the invalid value if
// there is no such field, or if the field is promoted through a nil pointer.
func findField(owner reflect.Value, name string) reflect.Value {
	owner = reflect.Indirect(owner)
	if owner.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	declared, exists := owner.Type().FieldByName(name)
	if !exists {
		return reflect.Value{}
	}
	field, _ := owner.FieldByIndexErr(declared.Index)
	return field
}

// readExportedField returns the value of an exported field of owner, if that value is a T.
func readExportedField[T any](owner reflect.Value, name string) (value T, found bool) {
	field := findField(owner, name)
	if !field.IsValid() || !field.CanInterface() {
		return value, false
	}
	return reflect.TypeAssert[T](field)
}

// findFieldAddress returns a pointer to an unexported field of owner, or the invalid value.
func findFieldAddress[Owner any](owner *Owner, name string) reflect.Value {
	field := findField(reflect.ValueOf(owner), name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer())
}

// readField returns the value of an unexported field of owner, which must be a non-nil T.
func readField[T, Owner any](owner *Owner, name string) (value T, _ error) {
	if field := reflect.Indirect(findFieldAddress(owner, name)); field.IsValid() && !field.IsZero() {
		if value, hasType := reflect.TypeAssert[T](field); hasType {
			return value, nil
		}
	}
	return value, fmt.Errorf("%v has no non-nil field %s of type %v: this version of its package is not supported",
		reflect.TypeFor[Owner](), name, reflect.TypeFor[T]())
}
