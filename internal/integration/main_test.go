package integration_test

import (
	"os"
	"testing"

	"github.com/gorm-idgen/idgen/internal/integration"
)

func TestMain(m *testing.M) {
	if job := os.Getenv(writerJob); job != "" {
		os.Exit(runWriter(job))
	}
	if database := os.Getenv(writerDatabase); database != "" {
		writeUntilKilled(database)
	}
	integration.Main(m)
}
