foreach(folder base hub text program models backends engine serving server cli)
  add_subdirectory(${folder})
endforeach()
