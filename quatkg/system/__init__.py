"""What runs need of the machine: files, memory, threads, compiled code and other hosts."""
