version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - wastedassign
  settings:
    depguard:
      rules:
        library: # what users link
          list-mode: strict
          files: ["!$test", "!**/internal/testenv/**", "!**/internal/integration/**", "!**/internal/example/**", "!**/examples/**", "!**/bench/**", "!**/cmd/**", "!**/otelidgen/**"]
          allow: [$gostd, gorm.io/gorm, github.com/google/uuid, github.com/oklog/ulid/v2, github.com/redis/go-redis/v9, github.com/gorm-idgen/idgen]
  exclusions:
    rules:
      - path: (example.*_test\.go|examples/)
        linters: [errcheck]
        text: Close|Fprintf
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gorm-idgen/idgen]
