// Package example has the embedded stores that the strategies' examples run on.
package example

import (
	"context"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/glebarez/sqlite"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
)

// Must returns value, or ends the program.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// DB returns a new, empty database.
func DB() *gorm.DB { return Must(gorm.Open(sqlite.Open(":memory:"))) }

// Redis returns a client of a new, empty server.
func Redis() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: Must(miniredis.Run()).Addr()})
}

// Draw returns n keys of a tag, drawn one by one.
func Draw(ids *idgen.Plugin, tag string, n int) (keys []int64) {
	for seq := Must(ids.Sequence(tag)); len(keys) < n; {
		keys = append(keys, Must(seq.Next(context.Background())))
	}
	return keys
}
