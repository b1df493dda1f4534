// usage: has-section PROGRAM NAME
// Succeeds if the ELF file PROGRAM has a nonempty section called NAME.
#include <link.h>
#include <stdio.h>
#include <string.h>

static int read_at(FILE *file, long offset, void *into, size_t size) {
  return fseek(file, offset, SEEK_SET) == 0 && fread(into, size, 1, file) == 1;
}

static int read_section(FILE *file, const ElfW(Ehdr) * header, int index, ElfW(Shdr) * into) {
  return read_at(file, header->e_shoff + index * sizeof *into, into, sizeof *into);
}

static int has_section(FILE *file, const char *wanted) {
  ElfW(Ehdr) header;
  ElfW(Shdr) names, section;
  char name[64];
  const size_t size = strlen(wanted) + 1;
  if (size > sizeof name || !read_at(file, 0, &header, sizeof header) ||
      !read_section(file, &header, header.e_shstrndx, &names))
    return 0;
  for (int index = 0; index < header.e_shnum; index++)
    if (read_section(file, &header, index, &section) && section.sh_size > 0 &&
        read_at(file, names.sh_offset + section.sh_name, name, size) &&
        memcmp(name, wanted, size) == 0)
      return 1;
  return 0;
}

int main(int count, char **words) {
  FILE *file = count == 3 ? fopen(words[1], "rb") : NULL;
  if (!file) {
    fprintf(stderr, "usage: has-section PROGRAM NAME\n");
    return 2;
  }
  const int is_found = has_section(file, words[2]);
  fclose(file);
  if (!is_found)
    fprintf(stderr, "%s holds no device code: it has no section %s\n", words[1], words[2]);
  return !is_found;
}
