// Package tutorial has, in its folders, the files that docs/tutorial.md has its reader write.
package tutorial
