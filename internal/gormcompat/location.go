package gormcompat

import (
	"database/sql"
	"reflect"
	"time"
)

// FindMySQLLocation returns the zone to which the MySQL driver of a pool converts every time that it
// sends. It is the driver's default, UTC, if a wrapper hides the driver.
func FindMySQLLocation(pool *sql.DB) *time.Location {
	value := reflect.ValueOf(pool)
	for _, name := range []string{"connector", "cfg", "Loc"} {
		for value.Kind() == reflect.Interface || value.Kind() == reflect.Pointer {
			value = value.Elem()
		}
		if value.Kind() != reflect.Struct {
			return time.UTC
		}
		value = value.FieldByName(name)
	}
	if !value.IsValid() || value.Type() != reflect.TypeFor[*time.Location]() || value.IsNil() {
		return time.UTC
	}
	return (*time.Location)(value.UnsafePointer())
}
